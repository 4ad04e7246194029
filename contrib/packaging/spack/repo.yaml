repo:
  namespace: godwit

#pragma once

#include <functional>
#include <thread>

namespace godwit {

// A thread that takes none of the application's signals. `name` has at most 15 characters.
std::thread start_service_thread(const char* name, std::function<void()> body);

}  // namespace godwit

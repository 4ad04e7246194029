#pragma once

#include <cerrno>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace godwit {

// Streams its arguments into one string.
template <class... Parts>
std::string concat(const Parts&... parts) {
    std::ostringstream text;
    (text << ... << parts);
    return text.str();
}

// A failure whose text is shown to the user: it names the cause and, where there is one, the cure.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
    throw Error(concat(parts...));
}

// The system's words for an errno value, with the cure when a resource limit is the cause.
std::string explain_errno(int code);

// Fails with "cannot ACTION: <errno explained>" unless the system call succeeded.
inline void check_system(bool succeeded, const char* action) {
    if (!succeeded) fail("cannot ", action, ": ", explain_errno(errno));
}

}  // namespace godwit

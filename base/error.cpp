#include "base/error.hpp"

namespace godwit {

std::string explain_errno(int code) {
    std::string text = std::generic_category().message(code);
    switch (code) {
        case EMFILE: return text + " (raise ulimit -n)";
        case ENFILE: return text + " (raise the sysctl fs.file-max)";
        case EFBIG: return text + " (raise ulimit -f)";
        case ENOMEM:
        case ENOSPC: return text + " (free some memory, or raise the job's limit or ulimit -v)";
        default: return text;
    }
}

}  // namespace godwit

#pragma once

#include <fstream>
#include <stdexcept>
#include <string>

namespace godwit::test {

// A line of /proc/self/status, such as RssAnon, in bytes.
inline std::size_t process_memory(const std::string& field) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(field + ':')) return std::stoul(line.substr(field.size() + 1)) * 1024;
    }
    throw std::runtime_error("/proc/self/status has no " + field);
}

}  // namespace godwit::test

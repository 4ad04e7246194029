#include "transports/ib/memory_map.hpp"

#include <unistd.h>

#include <charconv>
#include <fstream>
#include <string>
#include <string_view>

namespace godwit::ib {

AddressRange AddressRange::pages() const {
    static const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
    return {start / page * page, round_up(end, page)};
}

std::vector<MappedArea> mapped_areas(AddressRange range) {
    std::vector<MappedArea> areas;
    // The kernel formats only as much as is read, and buffers tend to lie below the libraries.
    char chunk[1024];
    std::ifstream maps;
    maps.rdbuf()->pubsetbuf(chunk, sizeof chunk);
    maps.open("/proc/self/maps");

    // "START-END rwxp OFFSET DEVICE INODE NAME"
    for (std::string line; std::getline(maps, line);) {
        const char* const line_end = line.data() + line.size();
        AddressRange area;
        const char* at = std::from_chars(line.data(), line_end, area.start, 16).ptr;
        at = std::from_chars(at + 1, line_end, area.end, 16).ptr;
        if (area.end <= range.start) continue;
        if (area.start >= range.end) break;

        constexpr std::string_view private_without_file = "p 00000000 00:00 0 ";
        const std::string_view from_sharing_flag(at + 4, line_end);
        areas.push_back({area, from_sharing_flag.starts_with(private_without_file)});
    }
    return areas;
}

}  // namespace godwit::ib

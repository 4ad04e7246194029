// The files from which libibverbs learns of devices.
#include <fstream>

#include "tests/support/mlx5_model/fabric.hpp"

namespace godwit::mlx5_model {
namespace {

namespace fs = std::filesystem;

void put(const fs::path& file, const std::string& text) {
    fs::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
}

}  // namespace

std::array<std::uint8_t, 16> gid_of(int device) {
    std::array<std::uint8_t, 16> gid{0xfe, 0x80};
    gid.back() = lid_of(device);
    return gid;
}

void create_sysfs(const fs::path& root, const Options& options) {
    put(root / "class/infiniband_verbs/abi_version", "6");
    fs::create_directories(root / "class/infiniband");
    for (int index = 0; std::cmp_less(index, options.devices); ++index) {
        const std::string name = concat("mlx5_", index);
        const fs::path verbs = root / concat("class/infiniband_verbs/uverbs", index);
        put(verbs / "abi_version", "1");
        put(verbs / "ibdev", name);
        put(verbs / "dev", "1:3");  // /dev/null

        const fs::path pci = root / concat("devices/0000:0", index + 1, ":00.0");
        put(pci / "modalias", "pci:v000015B3d0000101Bsv000015B3sd00000001bc02sc07i00");
        put(pci / "vendor", "0x15b3");
        put(pci / "device", "0x101b");

        const fs::path device = pci / "infiniband" / name;
        const std::string guid = concat("0000:0000:0000:000", lid_of(index));
        put(device / "node_type", "1: CA");
        put(device / "node_guid", guid);
        put(device / "ports/1/gids/0", "fe80:0000:0000:0000:" + guid);
        put(device / "ports/1/pkeys/0", "0xffff");
        if (options.roce != 0) {
            put(device / "ports/1/gid_attrs/types/0", "RoCE v2");
            put(device / "ports/1/gid_attrs/ndevs/0", "lo");
        }
        fs::create_directory_symlink(pci, device / "device");
        fs::create_directory_symlink(device, root / "class/infiniband" / name);
    }
}

}  // namespace godwit::mlx5_model

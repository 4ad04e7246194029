// Preloaded into each process on the model: routes libibverbs' system calls to the adapter.
// Nearly every ioctl on the device fails, so the library sends its commands through write.
#undef _FORTIFY_SOURCE  // its inline wrappers clash with the definitions below

#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <span>

#include "tests/support/mlx5_model/protocol.hpp"

#define NEXT(name)                                                                              \
    ([] {                                                                                       \
        static auto* const next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
        return next;                                                                            \
    }())

namespace godwit::mlx5_model {
namespace {

struct Connection {
    std::atomic<pid_t> owner = 0;  // a forked child inherits the descriptors, not the context
    int socket = -1;
    Envelope envelope;
    std::mutex mutex;
};

std::array<Connection, 4096> connections;  // by the descriptor that libibverbs holds

Connection* connection_of(int fd) {
    if (fd < 0 || fd >= std::ssize(connections)) return nullptr;
    Connection& connection = connections[fd];
    return connection.owner != 0 && connection.owner == getpid() ? &connection : nullptr;
}

int number_in(const char* text) { return static_cast<int>(std::strtol(text, nullptr, 10)); }

int device_at(const char* path) {
    constexpr std::string_view prefix = "/dev/infiniband/uverbs";
    return std::string_view(path).starts_with(prefix) ? number_in(path + prefix.size()) : -1;
}

// The library checks that the node is a character device with the number given in sysfs.
const char* redirect(const char* path) { return device_at(path) >= 0 ? "/dev/null" : path; }

int fail_with(int code) {
    errno = code;
    return -1;
}

void disconnect(Connection& connection) {
    connection.owner = 0;
    close(connection.socket);
}

int open_device(int device) {
    const char* root = secure_getenv("SYSFS_PATH");
    const char* rank = secure_getenv("PMIX_RANK");
    sockaddr_un address{.sun_family = AF_UNIX};
    const int length = std::snprintf(address.sun_path, sizeof address.sun_path, "%s%s",
                                     root != nullptr ? root : "", socket_name);
    const int fd = memfd_create("uverbs", MFD_CLOEXEC);
    if (fd >= 0 && fd < std::ssize(connections)) {
        Connection& connection = connections[fd];
        connection.socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        connection.envelope = {device, rank != nullptr ? number_in(rank) : -1, fd};
        if (length > 0 && ftruncate(fd, off_t{device_pages} * getpagesize()) == 0 &&
            connect(connection.socket, reinterpret_cast<sockaddr*>(&address), sizeof address) ==
                0) {
            connection.owner = getpid();
            return fd;
        }
        disconnect(connection);
    }
    close(fd);
    return fail_with(ENODEV);
}

int ask(Connection& connection, const void* command, std::size_t size, int event_fd = -1) {
    const std::lock_guard lock(connection.mutex);
    connection.envelope.event_fd = event_fd;
    std::array parts{iovec{&connection.envelope, sizeof(Envelope)},
                     iovec{const_cast<void*>(command), size}};
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    int code = EIO;
    if (TEMP_FAILURE_RETRY(sendmsg(connection.socket, &message, MSG_NOSIGNAL)) > 0) {
        TEMP_FAILURE_RETRY(recv(connection.socket, &code, sizeof code, 0));
    }
    return code;
}

// As pinning would: the pages must be mapped, and writable if the adapter may write them.
bool fault_in(const ib_uverbs_reg_mr& request) {
    const std::size_t offset = request.start % getpagesize();
    const bool writes = (request.access_flags & IBV_ACCESS_LOCAL_WRITE) != 0;
    return madvise(reinterpret_cast<void*>(request.start - offset), request.length + offset,
                   writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

int run_command(Connection& connection, const ib_uverbs_cmd_hdr* header, std::size_t size) {
    if (header->command == IB_USER_VERBS_CMD_REG_MR &&
        !fault_in(*reinterpret_cast<const ib_uverbs_reg_mr*>(header + 1))) {
        return EFAULT;
    }
    if (header->command != IB_USER_VERBS_CMD_GET_CONTEXT &&
        header->command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) {
        return ask(connection, header, size);
    }
    std::array<int, 2> events{};
    if (pipe2(events.data(), O_CLOEXEC) != 0) return errno;
    const int code = ask(connection, header, size, events[0]);
    close(events[1]);
    if (code != 0) close(events[0]);
    return code;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int stat(const char* path, struct ::stat* status) noexcept {
    return NEXT(stat)(redirect(path), status);
}

int fstat(int fd, struct ::stat* status) noexcept {
    return connection_of(fd) != nullptr ? stat("/dev/null", status) : NEXT(fstat)(fd, status);
}

int access(const char* path, int mode) noexcept { return NEXT(access)(redirect(path), mode); }

int open(const char* path, int flags, ...) {
    mode_t mode = 0;
    if (__OPEN_NEEDS_MODE(flags)) {
        std::va_list arguments;
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
    }
    return device_at(path) >= 0 ? open_device(device_at(path)) : NEXT(open)(path, flags, mode);
}

int close(int fd) {
    if (Connection* connection = connection_of(fd)) {
        // The adapter must let go of this process's memory before that is used again.
        const ib_uverbs_cmd_hdr header{close_command, 0, 0};
        ask(*connection, &header, sizeof header);
        disconnect(*connection);
    }
    return NEXT(close)(fd);
}

// Without RDMA netlink, libibverbs lists the devices under SYSFS_PATH and no real ones.
int socket(int family, int type, int protocol) noexcept {
    if (family == AF_NETLINK && protocol == NETLINK_RDMA) return fail_with(EPROTONOSUPPORT);
    return NEXT(socket)(family, type, protocol);
}

ssize_t write(int fd, const void* data, std::size_t size) {
    Connection* connection = connection_of(fd);
    if (connection == nullptr) return NEXT(write)(fd, data, size);
    const int code = run_command(*connection, static_cast<const ib_uverbs_cmd_hdr*>(data), size);
    return code != 0 ? fail_with(code) : static_cast<ssize_t>(size);
}

int ioctl(int fd, unsigned long request, ...) noexcept {
    std::va_list arguments;
    va_start(arguments, request);
    auto* header = va_arg(arguments, ib_uverbs_ioctl_hdr*);
    va_end(arguments);
    Connection* connection = request == RDMA_VERBS_IOCTL ? connection_of(fd) : nullptr;
    if (connection == nullptr || header->object_id != MLX5_IB_OBJECT_DEVX ||
        header->method_id != MLX5_IB_METHOD_DEVX_OTHER) {
        return NEXT(ioctl)(fd, request, header);
    }
    FirmwareCall call;
    for (const ib_uverbs_attr& attribute : std::span(header->attrs, header->num_attrs)) {
        if (attribute.attr_id == MLX5_IB_ATTR_DEVX_OTHER_CMD_IN) {
            call.input = attribute.data;
        } else {
            call.output = attribute.data;
            call.output_bytes = attribute.len;
        }
    }
    const int code = ask(*connection, &call, sizeof call);
    return code != 0 ? fail_with(code) : 0;
}
}
#pragma GCC visibility pop

}  // namespace godwit::mlx5_model

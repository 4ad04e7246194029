#include "transports/shm/socket.hpp"

#include <sys/un.h>

#include <algorithm>
#include <climits>

namespace godwit::shm {
namespace {

class Endpoint {
public:
    explicit Endpoint(const SocketName& name) {
        const std::string text = concat("godwit-", std::hex, name[0], '-', name[1]);
        std::ranges::copy(text, &address_.sun_path[1]);
        length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + text.size());
    }

    const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&address_); }
    socklen_t length() const { return length_; }

private:
    sockaddr_un address_{.sun_family = AF_UNIX};
    socklen_t length_ = 0;
};

FileDescriptor open_socket(int flags) {
    FileDescriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
    check_system(static_cast<bool>(socket), "open a Unix socket");
    return socket;
}

struct Datagram : Pinned {
    Datagram(const std::byte* data, std::size_t size, std::size_t files)
        : body{const_cast<std::byte*>(data), size},
          header{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_SPACE(files * sizeof(int))} {}

    alignas(cmsghdr) std::array<char, CMSG_SPACE(most_files * sizeof(int))> control{};
    iovec body;
    msghdr header;
};

}  // namespace

FileDescriptor listen_at(const SocketName& name) {
    FileDescriptor socket = open_socket(SOCK_NONBLOCK);
    const Endpoint endpoint(name);
    check_system(::bind(socket.get(), endpoint.address(), endpoint.length()) == 0 &&
                     ::listen(socket.get(), INT_MAX) == 0,
                 "listen on a Unix socket");
    return socket;
}

FileDescriptor connect_to(const SocketName& name) {
    FileDescriptor socket = open_socket(0);
    const Endpoint endpoint(name);
    if (TEMP_FAILURE_RETRY(::connect(socket.get(), endpoint.address(), endpoint.length())) != 0) {
        if (errno == ECONNREFUSED) fail("the peer has exited");
        check_system(false, "connect to the peer's Unix socket");
    }
    return socket;
}

ucred peer_credentials(const FileDescriptor& socket) {
    ucred credentials{};
    socklen_t length = sizeof credentials;
    check_system(::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &length) == 0,
                 "identify a peer");
    return credentials;
}

bool send_with_files(const FileDescriptor& socket, Bytes message, std::span<const int> files) {
    Datagram datagram(message.data(), message.size(), files.size());
    cmsghdr& control = *static_cast<cmsghdr*>(datagram.header.msg_control);
    control.cmsg_len = CMSG_LEN(files.size_bytes());
    control.cmsg_level = SOL_SOCKET;
    control.cmsg_type = SCM_RIGHTS;
    std::ranges::copy(std::as_bytes(files), reinterpret_cast<std::byte*>(CMSG_DATA(&control)));
    if (TEMP_FAILURE_RETRY(::sendmsg(socket.get(), &datagram.header, MSG_NOSIGNAL)) >= 0)
        return true;
    // Descriptors in transit count against the limit on open ones.
    if (errno == ETOOMANYREFS) errno = EMFILE;
    check_system(errno == EPIPE || errno == ECONNRESET, "pass shared memory to a peer");
    return false;
}

bool receive_with_files(const FileDescriptor& socket, MutableBytes message,
                        std::vector<FileDescriptor>& files) {
    Datagram datagram(message.data(), message.size(), most_files);
    const ssize_t length =
        TEMP_FAILURE_RETRY(::recvmsg(socket.get(), &datagram.header, MSG_CMSG_CLOEXEC));
    if (length < 0) return false;
    const cmsghdr* const control = CMSG_FIRSTHDR(&datagram.header);
    if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
        Bytes numbers(reinterpret_cast<const std::byte*>(CMSG_DATA(control)),
                      control->cmsg_len - CMSG_LEN(0));
        while (!numbers.empty()) files.emplace_back(take<int>(numbers));
    }
    if ((datagram.header.msg_flags & MSG_CTRUNC) != 0 && files.size() < most_files) {
        fail("cannot receive a peer's shared memory: ", explain_errno(EMFILE));
    }
    return (datagram.header.msg_flags & MSG_TRUNC) == 0 &&
           static_cast<std::size_t>(length) == message.size();
}

}  // namespace godwit::shm

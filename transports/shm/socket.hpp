#pragma once

#include <sys/socket.h>

#include <array>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/handles.hpp"

// Unix sockets in the abstract namespace, which leave no file and carry descriptors.

namespace godwit::shm {

using SocketName = std::array<std::uint64_t, 2>;

FileDescriptor listen_at(const SocketName& name);
FileDescriptor connect_to(const SocketName& name);

// As the kernel vouches for it, in this process's namespaces. The pid is 0 if it has none here.
ucred peer_credentials(const FileDescriptor& socket);

inline constexpr std::size_t most_files = 2;

// These two give false if the other end has gone or sent something of another length.
bool send_with_files(const FileDescriptor& socket, Bytes message, std::span<const int> files);
bool receive_with_files(const FileDescriptor& socket, MutableBytes message,
                        std::vector<FileDescriptor>& files);

}  // namespace godwit::shm

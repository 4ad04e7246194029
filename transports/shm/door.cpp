#include "transports/shm/door.hpp"

#include <poll.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <fstream>

#include "base/service_thread.hpp"

namespace godwit::shm {
namespace {

struct Greeting {
    Secret secret;
    ProcessId caller;
};

std::array<std::uint64_t, 2> random_words() {
    std::array<std::uint64_t, 2> words{};
    check_system(::getentropy(words.data(), sizeof words) == 0, "get random bytes");
    return words;
}

template <class T>
MutableBytes writable_bytes_of(T& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace

Place Place::here() {
    Place place;
    std::ifstream boot_id("/proc/sys/kernel/random/boot_id");
    boot_id.getline(place.boot_id.data(), place.boot_id.size());
    struct stat network{};
    check_system(boot_id.good() && ::stat("/proc/self/ns/net", &network) == 0, "read /proc");
    place.network_namespace = network.st_ino;
    return place;
}

Door::Door(std::uint32_t job)
    : address_{Place::here(), random_words(), random_words(),
               reinterpret_cast<std::uintptr_t>(&cma_target_)},
      cma_target_(address_.secret),
      bell_file_(create_memory("godwit-bell", sizeof(Bell))),
      bell_(bell_file_),
      listener_(listen_at(address_.socket)),
      job_(job),
      thread_(start_service_thread("godwit-shm", [this] { serve(); })) {}

Door::~Door() {
    ::shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
}

void Door::check() {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) fail(failure_);
}

std::vector<Visitor> Door::take_visitors() {
    check();
    const std::lock_guard lock(mutex_);
    return std::exchange(visitors_, {});
}

// Callers are answered as their greetings come, so one that stays silent holds up nobody.
void Door::serve() {
    std::vector<FileDescriptor> callers;
    try {
        for (;;) {
            std::vector<pollfd> sockets;
            sockets.reserve(callers.size() + 1);
            for (const FileDescriptor& caller : callers)
                sockets.push_back({caller.get(), POLLIN, 0});
            sockets.push_back({listener_.get(), POLLIN, 0});
            check_system(TEMP_FAILURE_RETRY(::poll(sockets.data(), sockets.size(), -1)) > 0,
                         "wait for local peers");
            if ((sockets.back().revents & POLLHUP) != 0) return;

            for (std::size_t index = 0; index < callers.size(); ++index) {
                if (sockets[index].revents == 0) continue;
                answer(callers[index]);
                callers[index] = {};
            }
            std::erase_if(callers, [](const FileDescriptor& caller) { return !caller; });
            if (sockets.back().revents == 0) continue;

            FileDescriptor caller(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
            check_system(caller || errno == EAGAIN || errno == ECONNABORTED, "accept a local peer");
            if (caller && peer_credentials(caller).uid == ::geteuid()) {
                callers.push_back(std::move(caller));
            }
        }
    } catch (const std::exception& error) {
        const std::lock_guard lock(mutex_);
        failure_ = error.what();
        bell_->bits.fetch_or(arrival_bit, std::memory_order_release);
    }
    // The callers are kept waiting, so that the job ends with this rank's message and not theirs.
    pollfd shutdown{listener_.get(), 0, 0};
    TEMP_FAILURE_RETRY(::poll(&shutdown, 1, -1));
}

void Door::answer(const FileDescriptor& caller) {
    Greeting greeting{};
    std::vector<FileDescriptor> files;
    if (!receive_with_files(caller, writable_bytes_of(greeting), files) ||
        greeting.secret != address_.secret || files.size() != 2) {
        return;
    }
    Visitor visitor{greeting.caller, Shared<Ring>(files[0]),
                    map_memory(files[1], pool_bytes, PROT_READ), admitted_++ % ring_bits};
    const unsigned bell_bit = visitor.bell_bit;
    files.clear();  // reading /proc takes a descriptor
    if (greeting.caller.job == job_) ptrace_grant_.admit(peer_credentials(caller).pid);
    {
        const std::lock_guard lock(mutex_);
        visitors_.push_back(std::move(visitor));
    }
    bell_->bits.fetch_or(arrival_bit, std::memory_order_release);
    send_with_files(caller, bytes_of(bell_bit), std::array{bell_file_.get()});
}

Admission call_at(const Address& address, ProcessId self, const FileDescriptor& pool,
                  Door& own_door) {
    const FileDescriptor socket = connect_to(address.socket);
    const ucred owner = peer_credentials(socket);
    if (owner.uid != ::geteuid()) fail("the peer runs as another user");

    const FileDescriptor ring = create_sparse_memory("godwit-ring", sizeof(Ring));
    allocate(ring, 0, narrow_ring_bytes);
    unsigned bell_bit = 0;
    std::vector<FileDescriptor> files;
    const bool sent = send_with_files(socket, bytes_of(Greeting{address.secret, self}),
                                      std::array{ring.get(), pool.get()});
    // Ranks whose doors have failed could otherwise wait at each other's for ever.
    constexpr int check_milliseconds = 100;
    pollfd answer{socket.get(), POLLIN, 0};
    while (sent && ::poll(&answer, 1, check_milliseconds) <= 0) own_door.check();
    if (!sent || !receive_with_files(socket, writable_bytes_of(bell_bit), files) ||
        files.size() != 1 || bell_bit >= ring_bits) {
        fail("the peer refused the connection or has exited");
    }
    return {Shared<Ring>(ring), Shared<Bell>(files[0]), std::uint64_t{1} << bell_bit, owner.pid};
}

}  // namespace godwit::shm

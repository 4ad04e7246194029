#include "transports/ib/memory_watcher.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <mutex>

#include "base/error.hpp"
#include "base/service_thread.hpp"

namespace godwit::ib {
namespace {

// A watched mapping no longer merges with new neighbours. Stopping far below the usual
// vm.max_map_count of 65,530 keeps that from ever failing the application's own mmap.
constexpr std::size_t most_mappings = 4096;
constexpr unsigned watches_between_counts = 256;

// While other threads keep unmapping, registering again is better than waiting for a pause.
constexpr int tries_for_a_pause = 16;

// Write-protect mode is the one in which no fault ever comes to us, since we protect nothing.
bool subscribe(const FileDescriptor& events, AddressRange pages) {
    uffdio_register request{.range = {pages.start, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
    return ::ioctl(events.get(), UFFDIO_REGISTER, &request) == 0;
}

void unsubscribe(const FileDescriptor& events, AddressRange pages) {
    uffdio_range request{pages.start, pages.size()};
    ::ioctl(events.get(), UFFDIO_UNREGISTER, &request);
}

enum class PageState : std::uint8_t { watched, not_watched, event_unread };

// UFFDIO_CONTINUE does nothing to anonymous memory, and takes the same short time for any length.
// The way in which it refuses tells what we need to know.
PageState state_of(const FileDescriptor& events, AddressRange pages) {
    uffdio_continue request{.range = {pages.start, pages.size()}};
    if (::ioctl(events.get(), UFFDIO_CONTINUE, &request) == 0) return PageState::not_watched;
    if (errno == EAGAIN) return PageState::event_unread;
    return errno == EINVAL ? PageState::watched : PageState::not_watched;
}

// Tries state_of and subscribe on a page, rather than trusting a version number.
bool kernel_answers_as_expected(const FileDescriptor& events) {
    void* const start = ::mmap(nullptr, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check_system(start != MAP_FAILED, "map a page");
    const Mapping mapping(static_cast<std::byte*>(start), Unmap{1});
    const AddressRange page = AddressRange::of({mapping.get(), 1}).pages();

    const bool expected = state_of(events, page) == PageState::not_watched &&
                          subscribe(events, page) && state_of(events, page) == PageState::watched;
    unsubscribe(events, page);  // or else munmap would wait for a reader
    return expected;
}

FileDescriptor open_userfaultfd() {
    // Every user may have one that ignores the kernel's own faults, whatever the sysctl says.
    FileDescriptor events(
        static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
    if (!events) {
        fail("userfaultfd failed: ", explain_errno(errno),
             "; it needs Linux 5.13 and a seccomp profile that allows it");
    }
    uffdio_api api{.api = UFFD_API,
                   .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                               UFFD_FEATURE_EVENT_REMAP};
    if (::ioctl(events.get(), UFFDIO_API, &api) != 0 || !kernel_answers_as_expected(events)) {
        fail("this kernel's userfaultfd cannot watch memory; it needs Linux 5.13 on x86-64, or ",
             "6.10 on AArch64");
    }
    return events;
}

AddressRange range_that_changed(const uffd_msg& event) {
    if (event.event == UFFD_EVENT_REMAP) {
        // Whatever was watched at the destination has an unmap event of its own.
        return {event.arg.remap.from, event.arg.remap.from + event.arg.remap.len};
    }
    return {event.arg.remove.start, event.arg.remove.end};
}

}  // namespace

std::string MemoryWatcher::obstacle() {
    try {
        open_userfaultfd();
        return {};
    } catch (const Error& error) {
        return error.what();
    }
}

std::shared_ptr<MemoryWatcher> MemoryWatcher::shared() {
    static std::mutex mutex;
    static std::weak_ptr<MemoryWatcher> current;
    const std::lock_guard lock(mutex);
    auto watcher = current.lock();
    if (!watcher) current = watcher = std::make_shared<MemoryWatcher>();
    return watcher;
}

MemoryWatcher::MemoryWatcher()
    : events_(open_userfaultfd()),
      stop_(::eventfd(0, EFD_CLOEXEC)),
      signal_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    check_system(stop_ && signal_, "create an eventfd");
    // A signal handler that ran there could call munmap and wait for ever.
    thread_ = start_service_thread("godwit-memory", [this] { record_events(); });
}

MemoryWatcher::~MemoryWatcher() {
    unwatch_everything();
    ::eventfd_write(stop_.get(), 1);
    thread_.join();
}

// Closing the descriptor is not enough: a forked child may hold a copy, and then the next munmap
// would wait for a reader that has gone. Mappings take their subscription along when they move, so
// this goes by the kernel's list. Subscribing first fails on those of another userfaultfd, which
// most kernels would let us cancel.
void MemoryWatcher::unwatch_everything() const {
    if (watches_ == 0) return;
    for (const MappedArea& area : mapped_areas(all_addresses)) {
        if (area.private_anonymous && state_of(events_, area.range) != PageState::not_watched &&
            subscribe(events_, area.range)) {
            unsubscribe(events_, area.range);
        }
    }
}

void MemoryWatcher::record_events() {
    std::array<pollfd, 2> sources{{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    while (true) {
        if (::poll(sources.data(), sources.size(), -1) < 0) continue;
        if (sources[0].revents != POLLIN) return;

        ++phase_;
        uffd_msg event{};
        if (::read(events_.get(), &event, sizeof event) == sizeof event) {
            const AddressRange range = range_that_changed(event);
            Slot& slot = ring_[written_ % ring_size];
            slot.start = range.start;
            slot.end = range.end;
            ++written_;
        }
        ++phase_;
        ::eventfd_write(signal_.get(), 1);
    }
}

bool MemoryWatcher::too_many_mappings() {
    if (++watches_ % watches_between_counts == 0) {
        crowded_ = mapped_areas(all_addresses).size() > most_mappings;
    }
    return crowded_;
}

std::vector<AddressRange> MemoryWatcher::watch(
    AddressRange range, const std::function<void(AddressRange)>& on_new_mapping) {
    if (too_many_mappings()) return {};
    AddressRange rest = range.pages();
    std::vector<AddressRange> pieces;
    for (const MappedArea& area : mapped_areas(rest)) {
        if (!area.private_anonymous || area.range.start > rest.start) return {};
        if (state_of(events_, area.range) != PageState::watched) on_new_mapping(area.range);
        // Subscribing to a part would split the mapping, and mremap refuses to span two.
        if (!subscribe(events_, area.range)) return {};
        pieces.push_back({rest.start, std::min(rest.end, area.range.end)});
        rest.start = pieces.back().end;
    }
    if (rest.size() != 0) return {};
    return pieces;
}

// munmap frees the addresses before it reports so, and another thread can map and send from them
// meanwhile. The kernel admits to such an unread event; once read, it is covered by phase_.
// Asking also exposes mappings that were replaced with no event at all, as by shmat.
bool MemoryWatcher::vouches_for(const std::vector<AddressRange>& pieces) const {
    for (const AddressRange piece : pieces) {
        PageState state = state_of(events_, piece);
        for (int i = 0; state == PageState::event_unread && i < tries_for_a_pause; ++i) {
            std::this_thread::yield();
            state = state_of(events_, piece);
        }
        if (state != PageState::watched) return false;
    }
    const std::uint64_t phase = phase_;
    while (phase % 2 == 1 && phase_ == phase) std::this_thread::yield();
    return true;
}

AddressRange MemoryWatcher::change(std::uint64_t position) const {
    const Slot& slot = ring_[position % ring_size];
    const AddressRange range{slot.start, slot.end};
    return written_ - position < ring_size ? range : all_addresses;
}

}  // namespace godwit::ib

// self: a process's messages to itself.

#include "base/copy.hpp"
#include "transports/registry.hpp"

namespace godwit {
namespace {

Capabilities self_capabilities() {
    return {.max_packet = 8 * KiB,
            .eager_bytes = 8 * KiB,
            .get = true,
            .put = true,
            .key_format = 0x73656c66,
            .latency_ns = 10,
            .megabytes_per_second = 20'000};
}

// Packets wait in one buffer, which starts again from its front whenever it has been read out.
class SelfTransport final : public Transport, Channel {
public:
    explicit SelfTransport(Host& host) : Channel(&capabilities_), host_(host) {
        set_needs_poll(false);
    }

    const Capabilities& capabilities() const override { return capabilities_; }
    Blob address() const override { return {}; }

    Reach reach(ProcessId peer, Bytes /*address*/) override {
        if (peer == host_.job().self) return {};
        return {Reach::Verdict::no, "reaches only the rank itself"};
    }

    Channel& connect(ProcessId peer, Bytes /*address*/) override {
        inbox_ = &host_.inbox(peer);
        packets_ = std::make_unique_for_overwrite<std::byte[]>(capacity);
        return *this;
    }

    unsigned poll() override {
        unsigned delivered = 0;
        for (bool wanted = true; wanted && read_ != written_; ++delivered) {
            Header header;
            std::memcpy(&header, &packets_[read_], sizeof header);
            wanted =
                inbox_->deliver(header.label, {&packets_[read_ + sizeof header], header.length});
            read_ += footprint(header.length);
        }
        if (read_ == written_) {
            read_ = written_ = 0;
            set_needs_poll(false);
        }
        return delivered;
    }

private:
    struct Header {
        Label label;
        std::size_t length = 0;
    };
    static constexpr std::size_t capacity = 256 * KiB;

    static std::size_t footprint(std::size_t length) {
        return sizeof(Header) + round_up(length, sizeof(Header));
    }

    MutableBytes reserve(std::size_t /*least*/, std::size_t most) override {
        most = std::min(most, capabilities_.max_packet);
        if (written_ + footprint(most) > capacity) return {};
        return {&packets_[written_ + sizeof(Header)], most};
    }

    void commit(Label label, std::size_t length) override {
        const Header header{label, length};
        std::memcpy(&packets_[written_], &header, sizeof header);
        written_ += footprint(length);
        set_needs_poll(true);
    }

    bool send(Label label, Bytes payload) override {
        const MutableBytes room = reserve(0, payload.size());
        if (room.data() == nullptr) return false;
        copy_bytes(room.data(), payload.data(), payload.size());
        commit(label, payload.size());
        return true;
    }

    static std::byte* remote(const Rma& rma) { return pointer_at(rma.remote.address); }

    RmaResult get(const Rma& rma, Completion& /*done*/) override {
        copy_within(rma.local.data(), remote(rma), rma.local.size());
        return RmaResult::started;
    }

    RmaResult put(const Rma& rma, Completion& /*done*/) override {
        copy_within(remote(rma), rma.local.data(), rma.local.size());
        return RmaResult::started;
    }

    const Capabilities capabilities_ = self_capabilities();
    Host& host_;
    Inbox* inbox_ = nullptr;
    std::unique_ptr<std::byte[]> packets_;
    std::size_t read_ = 0;
    std::size_t written_ = 0;
};

const TransportRegistration self_registration{{
    .name = "self",
    .always_on = true,
    .memory_mode = [](const MemoryMode&) { return MemoryMode{.virtual_address = true}; },
    .probe =
        [](const Parameters&) {
            return std::vector<Resource>{{.name = "memory", .capabilities = self_capabilities()}};
        },
    .open = [](Host& host, const MemoryMode&) -> std::unique_ptr<Transport> {
        return std::make_unique<SelfTransport>(host);
    },
}};

}  // namespace
}  // namespace godwit

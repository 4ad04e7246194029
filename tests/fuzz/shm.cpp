// What a corrupt peer could write into shared memory, or say at the door.
#include <fcntl.h>
#include <poll.h>

#include "tests/fuzz/targets.hpp"
#include "tests/support/random.hpp"
#include "tests/support/require.hpp"
#include "tests/support/test_host.hpp"
#include "transports/shm/inbound.hpp"

namespace godwit::test {
namespace {

using namespace shm;

// AddressSanitizer knows no bounds within a mapping, so this checks them itself.
struct BoundsChecker final : Inbox {
    bool deliver(Label /*label*/, Bytes packet) override {
        const auto within = [&](Bytes area) {
            return packet.data() >= area.data() &&
                   packet.data() + packet.size() <= area.data() + area.size();
        };
        require((within(records) && packet.size() <= max_inline) || within(bulk),
                "a packet lies outside the peer's memory");
        return true;
    }

    Bytes records;
    Bytes bulk;  // the pool or a court
};

const FileDescriptor& honest_pool() {
    static const FileDescriptor file = create_memory("fuzz-pool", pool_bytes);
    return file;
}

// The records reach as far as honest ones can, and the variant's one is the last of a lap.
void read_damaged_records(Damage& damage) {
    Visitor visitor{.ring = Shared<Ring>(create_memory("fuzz-ring", sizeof(Ring))),
                    .pool = map_memory(honest_pool(), pool_bytes, PROT_READ)};
    Ring& ring = *visitor.ring;
    BoundsChecker inbox;
    inbox.records = bytes_of(ring.records);
    inbox.bulk = {visitor.pool.get(), pool_bytes};
    Shuttle shuttle;
    RingReader reader(std::move(visitor), inbox, shuttle);

    std::uint64_t position = 0;
    unsigned delivered = 0;
    const auto pass = [&](RecordHeader header, const PoolSpan& span) {
        ring.header_at(position) = std::bit_cast<std::uint64_t>(header);
        std::memcpy(ring.body_at(position), &span, sizeof span);
        position = after_record(position, header.length);
        ring.header_at(position) = 0;
        reader.drain(delivered);
    };
    while (position < ring_bytes - 2 * longest_record) pass({0, 0, inline_form, max_inline}, {});
    while (after_record(position, 0) < ring_bytes) pass({0, 0, inline_form, 0}, {});
    const std::array<RecordHeader, 3> headers{{{0, 0, inline_form, max_inline},
                                               {0, 0, pooled_form, sizeof(PoolSpan)},
                                               {0, 0, inline_form, 8}}};
    delivered = 0;
    for (std::size_t index = 0; index < headers.size(); ++index) {
        const RecordHeader header = damage.value(headers.at((damage.variant() + index) % 3));
        pass(header, damage.value(PoolSpan{pool_bytes - 1000, 1000}));
    }
    require(damage.any() || delivered == headers.size(), "an honest record was lost");
}

// The packets fill the court to its end.
void read_damaged_volley(Damage& damage) {
    std::vector<Court> courts(2);
    Court& court = courts[0];
    Shuttle shuttle;
    shuttle.set_peers(court);
    shuttle.set_own(courts[1]);
    const bool wide = damage.variant() % 2 != 0;
    const std::size_t bytes = wide ? Court::wide_bytes : Court::narrow_bytes;
    court.is_wide = wide ? 1 : 0;
    BoundsChecker inbox;
    inbox.bulk = bytes_of(court.records).first(bytes);

    std::size_t offset = 0;
    for (const std::size_t length : {bytes / 16 * 8, std::size_t{8}, bytes - bytes / 16 * 8 - 32}) {
        const auto header =
            damage.value(RecordHeader{0, 0, owner_form, static_cast<std::uint16_t>(length)});
        court.records.at(offset / 8) = std::bit_cast<std::uint64_t>(header);
        if (!shuttle.has_packet(0)) break;
        shuttle.deliver(inbox);
        offset = Court::after_packet(offset, header.length);
    }
    require(damage.any() || offset == bytes, "an honest packet was lost");
}

// A sender trusts these words only with the data that it sends to that same peer.
void send_to_damaged_reader(Damage& damage) {
    TestHost host(transport_named("shm"), {}, {});
    Door door;
    Channel& channel = host.transport().connect({0, 1}, bytes_of(door.address()));
    const std::vector<Visitor> visitors = door.take_visitors();
    Ring& ring = *visitors.at(0).ring;
    for (std::uint64_t lap = 1; lap < 3; ++lap) {
        for (std::size_t count = 0; count < 100; ++count) {
            channel.send({}, pattern(0, count % 8 == 0 ? 4000 : max_inline));
        }
        ring.consumed = damage.value(lap * ring_bytes / 2);
        ring.heartbeat = ring.unwatched = ring.consumed.load();
    }
}

// Each number picks a file to pass in place of an honest one of `bytes`.
FileDescriptor file_for(std::uint8_t number, std::size_t bytes) {
    if (number == 0) return create_memory("fuzz", bytes);
    if (number == 1) return create_memory("fuzz-short", bytes - 1);
    if (number % 2 == 0) return FileDescriptor(open("/dev/zero", O_RDWR | O_CLOEXEC));
    FileDescriptor unsealed(memfd_create("fuzz-unsealed", MFD_CLOEXEC));
    check_system(ftruncate(unsealed.get(), static_cast<off_t>(bytes)) == 0, "size a file");
    return unsealed;
}

// Gives whether the files were honest.
bool send_damaged(Damage& damage, const FileDescriptor& socket, Bytes message,
                  std::vector<std::size_t> file_bytes) {
    const std::size_t honest_count = file_bytes.size();
    file_bytes.resize(damage.value(static_cast<std::uint8_t>(honest_count)) % (most_files + 1),
                      KiB);
    bool honest = file_bytes.size() == honest_count;
    std::vector<FileDescriptor> files;
    std::vector<int> numbers;
    for (const std::size_t bytes : file_bytes) {
        const std::uint8_t choice = damage.value(std::uint8_t{0});
        honest = honest && choice == 0;
        numbers.push_back(files.emplace_back(file_for(choice, bytes)).get());
    }
    send_with_files(socket, message, numbers);
    return honest;
}

void greet_with_damage(Damage& damage) {
    Door door;
    Blob greeting = blob_of(bytes_of(door.address().secret));
    greeting.append_range(bytes_of(ProcessId{0, 1}));
    const Blob sent = damage(greeting);
    const FileDescriptor socket = connect_to(door.address().socket);
    const bool deserves =
        send_damaged(damage, socket, sent, {sizeof(Ring), pool_bytes}) &&
        sent.size() == greeting.size() &&
        same_bytes(Bytes(sent).first(sizeof(Secret)), bytes_of(door.address().secret));
    for (pollfd answer{socket.get(), POLLIN, 0}; poll(&answer, 1, 1) <= 0;) door.check();
    require(door.take_visitors().size() == (deserves ? 1 : 0), "the door judged a caller wrongly");
}

void answer_with_damage(Damage& damage) {
    Door own_door;
    shm::Address address = own_door.address();
    ++address.socket[0];
    const FileDescriptor listener = listen_at(address.socket);
    bool honest_files = false;
    std::jthread peer([&] {
        pollfd call{listener.get(), POLLIN, 0};
        poll(&call, 1, -1);
        const FileDescriptor caller(accept(listener.get(), nullptr, nullptr));
        std::vector<FileDescriptor> files;
        receive_with_files(caller, {}, files);
        honest_files =
            send_damaged(damage, caller, damage(bytes_of(ring_bits - 1)), {sizeof(Bell)});
    });
    const Admission admission = call_at(address, {0, 1}, honest_pool(), own_door);
    peer.join();
    require(honest_files && admission.bell_mask < arrival_bit, "a bad answer was taken");
}

}  // namespace

void fuzz_ring(Damage& damage) {
    const std::size_t part = damage.variant() % 6;
    if (part < 3) return read_damaged_records(damage);
    part == 3 ? send_to_damaged_reader(damage) : read_damaged_volley(damage);
}

void fuzz_door(Damage& damage) {
    damage.variant() % 2 == 0 ? greet_with_damage(damage) : answer_with_damage(damage);
}

}  // namespace godwit::test

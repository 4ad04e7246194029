#pragma once

#include "transports/shm/layout.hpp"
#include "transports/shm/prefetch.hpp"

namespace godwit::shm {

// What this process has sent since it last received. It tells an exchange, where the delay of one
// message counts, from a stream, where only the rate does.
class Turn {
public:
    unsigned records() const { return records_; }
    // Whether the next record is likely to be the only one of its turn.
    bool is_rally() const { return records_ == 0 && last_was_lone_; }
    bool is_burst() const { return records_ > 3; }

    void note_record(const void* next_header) {
        ++records_;
        next_header_ = static_cast<const std::byte*>(next_header);
    }

    void end() { last_was_lone_ = std::exchange(records_, 0) == 1; }

    // An answer to a lone record is usually followed by another like it. Taking its lines back
    // from the receiver now overlaps that round trip with the way up through MPI and down again.
    // The receiver soon retakes the line that it polls, so that is only for the quickest answers.
    void prepare_reply(RecordHeader answer) const {
        prefetch<Intent::write>(next_header_ + after_record(0, answer.length), 1);
        if (answer.form == inline_form && answer.length <= first_line_bytes)
            prefetch<Intent::write>(next_header_, 1);
    }

private:
    unsigned records_ = 0;
    bool last_was_lone_ = false;
    const std::byte* next_header_ = nullptr;
};

}  // namespace godwit::shm

#pragma once

#include <array>

#include "transports/ib/buffers.hpp"

namespace godwit::ib {

// Empties `buffers` into chains of receive requests for `post`. Each wr_id is the Buffer's address.
void post_receive_chains(BufferStack& buffers, std::uint32_t length, auto post) {
    constexpr std::size_t longest = 32;
    std::array<ibv_recv_wr, longest> requests;
    std::array<ibv_sge, longest> data;
    while (buffers.top() != nullptr) {
        ibv_recv_wr* chain = nullptr;
        for (std::size_t i = 0; i < longest && buffers.top() != nullptr; ++i) {
            const Buffer* buffer = buffers.pop();
            data[i] = {reinterpret_cast<std::uintptr_t>(buffer->data), length, buffer->key};
            requests[i] = {reinterpret_cast<std::uintptr_t>(buffer), chain, &data[i], 1};
            chain = &requests[i];
        }
        ibv_recv_wr* refused = nullptr;
        post(chain, &refused);
    }
}

inline Buffer* buffer_of(const ibv_wc& entry) { return reinterpret_cast<Buffer*>(entry.wr_id); }

}  // namespace godwit::ib

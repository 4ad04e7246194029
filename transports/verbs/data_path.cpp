#include "transports/verbs/data_path.hpp"

namespace godwit::verbs {

RequestChain::RequestChain(ib::Rail& rail) : rail_(rail) {
    ibv_send_wr* following = nullptr;
    for (std::size_t i = requests_.size(); i-- > 0;) {
        requests_[i].work.sg_list = &requests_[i].data;
        requests_[i].work.next = std::exchange(following, &requests_[i].work);
    }
}

void RequestChain::fail_to_post(int error) const {
    ib::fail_to_post("a request", rail_.device().name(), error);
}

void DataPath::Rail::post_receives(ib::BufferStack& buffers) {
    ib::post_receive_chains(
        buffers, ib::rail_buffer_bytes, [&](ibv_recv_wr* chain, ibv_recv_wr** refused) {
            if (const int error = ibv_post_srq_recv(&receive_queue(), chain, refused)) {
                ib::fail_to_post("receive buffers", device().name(), error);
            }
        });
}

}  // namespace godwit::verbs

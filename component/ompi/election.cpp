#include "component/ompi/election.hpp"

#include <bit>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "component/engine/runtime.hpp"
#include "component/ompi/release.hpp"

#if OMPI_MAJOR_VERSION < 5

namespace godwit::ompi {
namespace {

// Calls the launcher's name service with a list of one entry.
template <class Call>
int with_list_of(opal_list_item_t& entry, Call call) {
    opal_list_t* const list = OBJ_NEW(opal_list_t);
    opal_list_append(list, &entry);
    const int result = call(list);
    opal_list_remove_first(list);
    release(list);
    return result;
}

// mpirun keeps every claim, and answers with the latest.
std::optional<std::uint32_t> last_claimant(const std::string& key) {
    opal_pmix_pdata_t* const entry = OBJ_NEW(opal_pmix_pdata_t);
    entry->value.key = strdup(key.c_str());
    const int result = with_list_of(
        entry->super, [](opal_list_t* list) { return opal_pmix.lookup(list, nullptr); });
    std::optional<std::uint32_t> rank;
    if (result == OPAL_SUCCESS && entry->value.type == OPAL_UINT32) rank = entry->value.data.uint32;
    release(entry);
    return rank;
}

void claim(const std::string& key, std::uint32_t rank) {
    opal_value_t* const entry = OBJ_NEW(opal_value_t);
    entry->key = strdup(key.c_str());
    entry->type = OPAL_UINT32;
    entry->data.uint32 = rank;
    with_list_of(entry->super, opal_pmix.publish);
    release(entry);
}

bool is_new_here(const std::string& topic) {
    static std::mutex mutex;
    static std::set<std::string> topics;
    const std::lock_guard lock(mutex);
    return topics.insert(topic).second;
}

}  // namespace

bool is_elected(const std::string& topic) {
    if (!is_new_here(topic)) return false;
    const Job job = this_job();
    if (job.ranks == 1 || opal_pmix.publish == nullptr || opal_pmix.lookup == nullptr) return true;
    // Low ranks get a head start, so that in a large job most find a claim and add none.
    std::this_thread::sleep_for(std::chrono::milliseconds(2) * std::bit_width(job.self.rank));
    const std::string key = concat("godwit-", job.self.job, '-', std::hash<std::string>{}(topic));
    const Clock::time_point start = Clock::now();
    if (last_claimant(key)) return false;
    claim(key, job.self.rank);
    // Time for claims that are under way. The very last claimant always speaks, so a claim that is
    // later still can repeat a message, but none is lost.
    std::this_thread::sleep_for(std::chrono::milliseconds(50) + 2 * (Clock::now() - start));
    return last_claimant(key).value_or(job.self.rank) == job.self.rank;
}

}  // namespace godwit::ompi

#endif

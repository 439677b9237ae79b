// The stored state of queue groups, and the messages of their clients. The input is a series of
// records, whose keys are made well-formed so that most inputs reach the values.

#include <map>

#include "base/check.h"
#include "rbmq/groups/queue_protocol.h"
#include "rbmq/groups/queue_records.h"

namespace {

using namespace rbmq;
using namespace rbmq::internal::groups;
using rocketnet::internal::take;

struct Step {
  std::uint8_t kind;
  std::uint8_t index;
  std::uint8_t value_bytes;
};

std::map<Place, Attempts> listed_in(AckState& acks) {
  std::map<Place, Attempts> listed;
  acks.for_each([&](Place place, const Unfinished& record) {
    ROCKET_CHECK(listed.emplace(place, record.attempts).second);
    return false;
  });
  ROCKET_CHECK(listed.size() == acks.size());
  return listed;
}

void add_all(GroupLoader& loader, const GroupWriter& writer) {
  for (const Record& record : writer.records()) loader.add(record);
}

void fuzz_state(Bytes input) {
  GroupLoader loader;
  GroupWriter start(0);
  start.put_info({});
  start.put_end(0, 100'000);
  add_all(loader, start);
  while (const auto step = take<Step>(input)) {
    std::string key(step->kind == 255 ? step->index : 13, '\0');
    if (key.size() == 13) {
      key[8] = static_cast<char>(step->kind % 5);
      key[step->kind < 240 ? 12 : 9] = static_cast<char>(step->index);
    }
    const Bytes rest = input.first(std::min<std::size_t>(step->value_bytes, input.size()));
    input = input.subspan(rest.size());
    const std::string value =
        (step->kind < 200 ? "\1" : "") + std::string(rocketnet::text_of(rest));
    loader.add({rocketnet::bytes_of(key),
                rest.empty() ? std::nullopt : std::optional(rocketnet::bytes_of(value))});
  }
  auto groups = loader.groups();
  if (!groups || groups->empty()) return;

  // What was loaded must bear changes, and be stored again as it then is.
  AckState& acks = groups->front().acks;
  for (const auto& [place, attempts] : listed_in(acks)) {
    ROCKET_CHECK(acks.edit(place) != nullptr);
    if (place.offset % 2 == 0) ROCKET_CHECK(acks.finish(place));
  }
  if (const Offset end = acks.progress(0).end; end < Offset{1} << 60)
    ROCKET_CHECK(acks.add({0, end}) != nullptr);
  GroupWriter changes(groups->front().info.id);
  acks.collect(changes);
  add_all(loader, changes);
  ROCKET_CHECK(listed_in(loader.groups().value().front().acks) == listed_in(acks));
}

void fuzz_messages(Bytes input) {
  if (const auto request = decode_request(input))
    ROCKET_CHECK(decode_request(rocketnet::bytes_of(encode_request(*request))));
  (void)decode_directory(input);
  RecordQueue queue;
  if (!queue.push_received(input)) return;
  for (StoredRecord record; !queue.empty(); queue.pop(1, queue.head_at(0).bytes)) {
    queue.read_front(record);
    ROCKET_CHECK(RecordQueue::bytes_for(record) == queue.head_at(0).bytes);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Bytes input = std::as_bytes(std::span(data, size));
  fuzz_state(input);
  fuzz_messages(input);
  return 0;
}

// What a home that has given its role up tells its successor: the other side of donor.h.

#include <algorithm>

#include "replication/home/replicated_shard.h"

namespace nessie::internal {

std::string ReplicatedShard::list_keys(ItemId first) {
  std::string reply = site_.replies.take();
  reply.resize(sizeof(ItemId));
  ItemId id = first;
  for (; id < table_.id_limit() && reply.size() < kListPageBytes; ++id) {
    const Item& item = table_.item(id);
    if (item.state == Item::State::kFree) continue;
    Record record{.item = id, .entry = table_.header(item.place), .coded = item.coded};
    if (item.state == Item::State::kLost) record.flags = Record::kLost;
    Change{record, table_.key(item.place), {}, {}}.append_to(reply);
  }
  reply.replace(0, sizeof id, text_of(encode(id < table_.id_limit() ? id : kNoItem)));
  return reply;
}

Result<std::string> ReplicatedShard::copy_values(Bytes ids, std::uint32_t start) {
  std::string reply = site_.replies.take();
  while (const auto id = take<ItemId>(ids)) {
    if (reply.size() > kHandOverPieceBytes) return fail(garbled());
    if (*id >= table_.id_limit() || table_.item(*id).state != Item::State::kLive) {
      reply.append(text_of(encode(kNoCopy)));
      continue;
    }
    const std::string_view value = text_of(table_.value(table_.item(*id).place));
    reply.append(text_of(encode(static_cast<std::uint32_t>(value.size()))));
    reply.append(value.substr(std::min<std::size_t>(start, value.size()), kHandOverPieceBytes));
  }
  return reply;
}

}  // namespace nessie::internal

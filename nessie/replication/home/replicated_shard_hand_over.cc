// What a home that has given its role up tells its successor: the other side of donor.h.

#include <algorithm>

#include "replication/home/replicated_shard.h"

namespace nessie::internal {

std::string ReplicatedShard::list_keys(ItemId first) {
  const auto describe = [this](ItemId id) -> std::optional<Change> {
    const Item& item = index_.item(id);
    if (item.state == Item::State::kFree) return std::nullopt;
    Record record{.item = id, .entry = index_.header(item.place), .coded = item.coded};
    if (item.state == Item::State::kLost) record.flags = Record::kLost;
    return Change{record, index_.key(item.place), {}, {}};
  };
  return encode_key_page(context_.reply_buffers.take(), first, index_.id_limit(), describe);
}

Result<std::string> ReplicatedShard::copy_values(Bytes ids, std::uint32_t start) {
  std::string reply = context_.reply_buffers.take();
  while (const auto id = take<ItemId>(ids)) {
    if (reply.size() > kHandOverPieceBytes) return fail(garbled());
    if (*id >= index_.id_limit() || index_.item(*id).state != Item::State::kLive) {
      reply.append(text_of(encode(kNoCopy)));
      continue;
    }
    const std::string_view value = text_of(index_.value(index_.item(*id).place));
    reply.append(text_of(encode(static_cast<std::uint32_t>(value.size()))));
    reply.append(value.substr(std::min<std::size_t>(start, value.size()), kHandOverPieceBytes));
  }
  return reply;
}

}  // namespace nessie::internal

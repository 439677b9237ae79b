#include "replication/home/donor.h"

namespace nessie::internal {

Donor::Donor(NodeContext& context, unsigned group) : context_(context), peer_(context, group) {
  const Role& role = context.config().roles[context.role];
  peer_.follow({role.donor, role.donor_address});
}

bool Donor::gone() {
  const bool lapsed = peer_.unreachable() && !context_.view->is_present(peer_.holder().holder);
  if (peer_.dead() || lapsed) peer_.follow({});
  return peer_.vacant();
}

bool Donor::has_unique_keys() const {
  const ClusterConfig& config = context_.config();
  return (config.tolerance_records[config.shard_of(context_.role, peer_.group())].depths & 1) != 0;
}

Task<Result<std::string>> Donor::ask(HandOverRequest::Step step, std::uint32_t start, Bytes ids) {
  return peer_.ask(HandOverRequest{peer_.holder().holder, step, start}, ids,
                   context_.config().lease);
}

Task<Result<std::string>> Donor::list(ItemId first) {
  return ask(HandOverRequest::kList, first, {});
}

Task<Result<std::string>> Donor::fetch(std::span<const ItemId> ids) {
  Result<std::string> reply = co_await ask(HandOverRequest::kFetch, 0, std::as_bytes(ids));
  if (!reply || ids.size() != 1) co_return reply;
  Bytes head = bytes_of(*reply);
  const std::uint32_t length = take<std::uint32_t>(head).value_or(kNoCopy);
  while (length <= kMaxValueBytes && reply->size() - sizeof length < length) {
    const auto start = static_cast<std::uint32_t>(reply->size() - sizeof length);
    const Result<std::string> more =
        co_await ask(HandOverRequest::kFetch, start, std::as_bytes(ids));
    if (!more) co_return more;
    if (more->size() <= sizeof length) co_return fail(garbled());
    reply->append(*more, sizeof length);
  }
  co_return reply;
}

Task<> Donor::release() {
  if (gone()) co_return;
  // If this does not arrive, the donor learns the same from its next probe.
  std::ignore = co_await ask(HandOverRequest::kRelease, 0, {});
  peer_.follow({});
}

}  // namespace nessie::internal

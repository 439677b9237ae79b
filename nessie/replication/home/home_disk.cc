#include "replication/home/home_disk.h"

#include "rocketnet/log.h"

namespace nessie::internal {

Change image_of(HashIndex& index, ItemId id) {
  Change change;
  Record& record = change.record;
  record.item = id;
  if (id >= index.id_limit() || index.item(id).state == Item::State::kFree) {
    record.flags = Record::kErased;
    return change;
  }
  const Item& item = index.item(id);
  record.depth = static_cast<std::uint8_t>(depth_of(item.scheme));
  record.entry = index.header(item.place);
  record.coded = item.coded;
  change.key = index.key(item.place);
  if (item.state == Item::State::kLost) record.flags = Record::kLost;
  if (item.state == Item::State::kLive) {
    change.fresh = index.value(item.place);
    record.fresh_bytes = record.entry.value_bytes;
  }
  return change;
}

HomeDisk::HomeDisk(NodeContext& context, HashIndex& index, unsigned group, HomeImage image)
    : context_(context),
      journal_(*context.journal),
      index_(index),
      group_(group),
      image_(std::move(image)) {
  journal_.add_part(*this);
}

void HomeDisk::store(JournalKind kind, const Change& change) {
  journal_.append({kind, group_}, {encode(change.record), change.key, change.fresh, change.stale});
}

void HomeDisk::store_state(const HomeState& state) {
  journal_.append({JournalKind::kHomeState, group_}, {encode(state)});
  image_.set_state(state);
}

void HomeDisk::compare(const SealReply& follower) {
  if (!current() || follower.term < image_.state().term) return;
  if (follower.committed <= image_.state().through) {
    vouched_ = true;
    return;
  }
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 "the data directory is out of date; the other nodes' keys replace it");
  store_state({});
}

void HomeDisk::roll_forward(const Change& change) {
  store(JournalKind::kHomeChange, change);
  image_.extend_tail(change);
  image_.apply(change);
}

std::string HomeDisk::list(ItemId first) {
  const auto describe = [this](ItemId id) {
    std::optional<Change> change = image_.find(id);
    if (!change) return change;
    change->fresh = {};
    change->record.fresh_bytes = 0;
    return change;
  };
  return encode_key_page(context_.reply_buffers.take(), first, image_.id_limit(), describe);
}

void HomeDisk::reconcile_item(MutationLog& log, ItemId id) {
  const std::optional<Change> stored = image_.find(id);
  Change wanted = image_of(index_, id);
  const Record& record = wanted.record;
  if (record.flags == Record::kErased && !stored) return;
  const bool same = stored && stored->record.flags == record.flags &&
                    text_of(encode(stored->record.entry)) == text_of(encode(record.entry)) &&
                    text_of(stored->key) == text_of(wanted.key) &&
                    (!is_coded(record.entry.scheme) || stored->record.coded == record.coded);
  if (!same) {
    store(JournalKind::kHomeItem, wanted);
    image_.set(wanted);
  } else if (record.has_value() && stored->fresh.size() == record.entry.value_bytes) {
    const std::uint64_t key_hash = hash_bytes(wanted.key, context_.config().store);
    if (checksum_of(record.entry, key_hash, stored->fresh) == record.entry.checksum) {
      log.restore(id, stored->fresh);
    }
  }
}

// In slices, since a node that is silent for long is replaced.
Task<> HomeDisk::reconcile(MutationLog& log) {
  constexpr std::size_t kSliceBytes = 4 * kMiB;
  std::size_t bytes = 0;
  for (ItemId id = 0; id < std::max(index_.id_limit(), image_.id_limit()); ++id) {
    reconcile_item(log, id);
    bytes += sizeof(Record) + image_of(index_, id).fresh.size();
    if (bytes < kSliceBytes) continue;
    bytes = 0;
    co_await context_.pause({});
    while (journal_.congested()) co_await context_.pause(std::chrono::milliseconds(1));
  }
}

Task<> HomeDisk::begin(std::uint64_t through, RequiredChanges required) {
  store_state({1, context_.term, through, through, required});
  synced_ = through;
  loaded_ = true;
  image_.drop_items();
  const std::uint64_t record = journal_.appended();
  while (journal_.synced() < record || !context_.disk_is_registered()) {
    co_await context_.pause(std::chrono::milliseconds(1));
  }
}

void HomeDisk::append(const Change& change) {
  store(JournalKind::kHomeChange, change);
  image_.extend_tail(change);
  changed_ = true;
}

void HomeDisk::store_item(ItemId id) { store(JournalKind::kHomeItem, image_of(index_, id)); }

void HomeDisk::collect() {
  while (!unsynced_.empty() && unsynced_.front().first <= journal_.synced()) {
    synced_ = unsynced_.pop().second;
  }
}

// The state lets a replay drop the tail. It travels with changes, and so costs no sync of its own.
void HomeDisk::flush() {
  if (!std::exchange(changed_, false)) return;
  journal_.append({JournalKind::kHomeState, group_}, {encode(image_.state())});
  unsynced_.push({journal_.appended(), image_.state().through});
}

std::uint64_t HomeDisk::snapshot_bytes() const {
  constexpr std::uint64_t kUsualKeyBytes = 32;
  if (!loaded_) return image_.item_bytes();
  std::uint64_t bytes = index_.all_keys() * (sizeof(JournalHead) + sizeof(Record) + kUsualKeyBytes);
  for (const auto& entry : index_.groups()) bytes += entry.second.tally.value_bytes;
  return bytes;
}

void HomeDisk::begin_snapshot() {
  cursor_ = 0;
  journal_.add_image({JournalKind::kHomeState, group_}, {encode(image_.state())});
  journal_.add_image({JournalKind::kHomeTail, group_}, {image_.tail()});
}

// The image and the index have the same keys when the one gives way to the other.
bool HomeDisk::continue_snapshot(std::size_t bytes) {
  for (std::size_t added = 0; added < bytes; added += sizeof(ItemId), ++cursor_) {
    if (cursor_ >= (loaded_ ? index_.id_limit() : image_.id_limit())) return false;
    const std::optional<Change> image = loaded_ ? image_of(index_, cursor_) : image_.find(cursor_);
    if (!image || image->record.flags == Record::kErased) continue;
    journal_.add_image({JournalKind::kHomeItem, group_},
                       {encode(image->record), image->key, image->fresh});
    added += sizeof(Record) + image->key.size() + image->fresh.size();
  }
  return true;
}

}  // namespace nessie::internal

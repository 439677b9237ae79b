#include "replication/node_journal.h"

namespace nessie::internal {
namespace {

JournalHead journal_head(std::uint64_t sequence, NodeJournal::Label label,
                         NodeJournal::Pieces body) {
  std::size_t bytes = 0;
  for (const Bytes piece : body) bytes += piece.size();
  return {sequence, static_cast<std::uint32_t>(bytes), label.kind,
          static_cast<std::uint8_t>(label.group), static_cast<std::uint16_t>(label.shard)};
}

void write_journal_record(std::byte* to, const JournalHead& head, NodeJournal::Pieces body) {
  to = put_bytes(to, encode(head));
  for (const Bytes piece : body) to = put_bytes(to, piece);
}

}  // namespace

Result<std::unique_ptr<NodeJournal>> NodeJournal::open(
    rocketnet::Worker& worker, rocketnet::storage::Folder folder,
    const rocketnet::storage::JournalState& state,
    const rocketnet::storage::JournalOptions& options, std::uint64_t sequence,
    const RoleRecord& role) {
  std::unique_ptr<NodeJournal> self(new NodeJournal(sequence, role));
  auto journal =
      rocketnet::storage::Journal::open(worker, std::move(folder), state, *self, options);
  if (!journal) return fail(journal.error());
  self->journal_ = std::move(*journal);
  self->append({JournalKind::kRole}, {encode(role)});
  return self;
}

void NodeJournal::append(Label label, Pieces body) {
  const JournalHead head = journal_head(++appended_, label, body);
  if (closing_) return;
  appended_bytes_ += sizeof head + head.bytes;
  write_journal_record(journal_->append(sizeof head + head.bytes, appended_), head, body);
  if (walking_) add_image(label, body);
}

void NodeJournal::add_image(Label label, Pieces body) {
  const JournalHead head = journal_head(appended_, label, body);
  write_journal_record(slice_.extend(sizeof head + head.bytes), head, body);
}

void NodeJournal::close() {
  closing_ = true;
  journal_->close();
}

void NodeJournal::advance(Time now) {
  journal_->advance(now);
  if (synced() >= milestone_.first) {
    synced_bytes_ = synced() >= appended_ ? appended_bytes_ : milestone_.second;
    milestone_ = {appended_, appended_bytes_};
  }
  if (walking_ && !journal_->snapshot_pending()) {  // It has been abandoned.
    walking_ = false;
    slice_ = {};
  }
}

std::uint64_t NodeJournal::snapshot_bytes() const {
  std::uint64_t bytes = 0;
  for (const JournalPart* const part : parts_) bytes += part->snapshot_bytes();
  return bytes;
}

std::uint64_t NodeJournal::begin_snapshot() {
  walking_ = true;
  walked_parts_ = 0;
  slice_ = {};
  add_image({JournalKind::kRole}, {encode(role_)});
  for (JournalPart* const part : parts_) part->begin_snapshot();
  return 0;
}

bool NodeJournal::continue_snapshot(rocketnet::storage::FrameBuffer& frame, std::size_t bytes) {
  if (!parts_[walked_parts_]->continue_snapshot(bytes)) ++walked_parts_;
  walking_ = walked_parts_ < parts_.size();
  if (!walking_) add_image({JournalKind::kSnapshotEnd}, {});
  put_bytes(frame.extend(slice_.size()), slice_.bytes());
  slice_.consume(slice_.size());
  if (!walking_) slice_.trim();
  return walking_;
}

}  // namespace nessie::internal

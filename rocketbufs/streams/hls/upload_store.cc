#include "streams/hls/upload_store.h"

#include <algorithm>
#include <cstring>

#include "base/random.h"
#include "streams/hls/paths.h"

namespace rs::internal {
namespace {

/// The limits on spares. A file that no playlist has named is kept as a spare if it is small enough
/// to be a key or an init segment.
constexpr std::size_t kMaxUnnamedSpareBytes = 16 * kKiB;
constexpr std::size_t kMaxSpares = 128;
constexpr std::size_t kMaxSpareBytes = 2 * kMiB;

/// A pair of iterators as a range. Clang 14 cannot compile libstdc++'s `std::ranges::subrange`.
template <class Iterator>
struct IteratorRange {
  [[nodiscard]] Iterator begin() const { return ends.first; }
  [[nodiscard]] Iterator end() const { return ends.second; }

  std::pair<Iterator, Iterator> ends;
};

template <class Map>
auto entries_named(const Map& map, std::string_view name) {
  return IteratorRange<typename Map::const_iterator>{map.equal_range(name)};
}

std::size_t trailer_bytes(std::string_view name) { return name.size() + sizeof(ChunkFooter); }

}  // namespace

UploadStore::UploadStore(IngestContext& context, const std::string& stream)
    : context_(context),
      segment_store_(context.manager, percent_decode(stream), context.options.max_ring_bytes),
      expected_segments_(context.options.segments) {
  footer_.serial = footer_.source =
      1 + rocketnet::internal::entropy() / 4;  // It leaves room to count up.
  footer_.node = context.node;
}

// Uploads under way

void UploadStore::open(PartialUpload& upload) {
  upload.start_order = ++requests_;
  upload.held_since = Clock::now();
  upload.charge = ByteBudget::Charge(context_.buffers);
  partial_.emplace(upload.file, &upload);
}

void UploadStore::append(PartialUpload& upload, Bytes bytes) {
  const std::size_t trailer = trailer_bytes(upload.file);
  if (upload.offset + upload.bytes == 0 && borrower_ == nullptr &&
      !has_playlist_name(upload.file)) {
    const std::size_t least = upload.announced_bytes.value_or(bytes.size());
    const std::size_t most =
        upload.announced_bytes.value_or(std::max(least, 2 * segment_store_.largest_chunk()));
    upload.loan = segment_store_.borrow_spare(least + trailer, most + trailer);
    if (upload.loan) borrower_ = &upload;
  }
  if (upload.loan && upload.bytes + bytes.size() + trailer > upload.loan->size) recall_loan();
  if (upload.loan) {
    std::memcpy(static_cast<char*>(upload.loan->data) + upload.bytes, bytes.data(), bytes.size());
  } else {
    upload.buffer.append(rocketnet::text_of(bytes));
    upload.charge.resize(upload.buffer.capacity());
  }
  upload.bytes += bytes.size();
}

void UploadStore::recall_loan() {
  if (borrower_ == nullptr) return;
  PartialUpload& upload = *std::exchange(borrower_, nullptr);
  upload.buffer = upload.body();
  segment_store_.abandon(std::exchange(upload.loan, std::nullopt).value());
  upload.charge.resize(upload.buffer.capacity());
}

Result<void> UploadStore::commit(PartialUpload& upload) {
  Upload* const old = latest_whole(upload.file);
  const bool is_repeat = old != nullptr && upload.offset == 0 && bytes_of(*old) == upload.body();
  const bool replaces = old != nullptr;
  if (is_repeat && old->kind == FileKind::kAttachment && old->is_listed) {
    old->start_order = std::max(old->start_order, upload.start_order);
    old->is_deleted = false;
  } else if (upload.offset == 0 || upload.bytes > 0) {
    const auto added = add_segment(upload, {upload.offset, upload.bytes});
    if (!added) return fail(added.error());
    if (upload.offset == 0) {
      (*added)->offset.reset();
      (*added)->is_versioned = replaces;
      (*added)->is_repeat = is_repeat;
    }
    has_changed_ |= replaces;
  }
  upload.is_committed = true;
  close(upload);
  return {};
}

void UploadStore::close(PartialUpload& upload) {
  if (borrower_ == &upload) segment_store_.abandon(std::exchange(borrower_, nullptr)->loan.value());
  upload.loan.reset();
  std::string().swap(upload.buffer);
  upload.charge.resize(0);
  const auto others = entries_named(partial_, upload.file);
  const auto own =
      std::ranges::find_if(others, [&](const auto& one) { return one.second == &upload; });
  if (own == others.end()) return;
  partial_.erase(own);
  Upload* const old = upload.is_committed ? nullptr : latest_whole(upload.file);
  if (old != nullptr && old->start_order < upload.start_order) old->is_superseded = true;
}

PartialUpload* UploadStore::oldest_buffered() const {
  PartialUpload* oldest = nullptr;
  for (const auto& [name, upload] : partial_) {
    if (upload->charge.bytes() > 0 &&
        (oldest == nullptr || upload->held_since < oldest->held_since)) {
      oldest = upload;
    }
  }
  return oldest;
}

// Finding files

Upload* UploadStore::latest_whole(std::string_view name) const {
  Upload* found = nullptr;
  for (const auto& [same, upload] : entries_named(by_name_, name)) {
    if (!upload->offset && !upload->is_missing() &&
        (found == nullptr || upload->start_order > found->start_order)) {
      found = upload;
    }
  }
  return found;
}

const std::string* UploadStore::locate(const ResolvedUri& reference) const {
  const auto is_here = [](const auto& entry) { return !entry.second->is_missing(); };
  for (const std::string& name : reference.files) {
    if (is_under_way(name) || std::ranges::any_of(entries_named(by_name_, name), is_here))
      return &name;
  }
  return nullptr;
}

UploadStore::Version UploadStore::latest(std::string_view name,
                                         const std::optional<SubRange>& range) const {
  Version version;
  for (const auto& [same, upload] : entries_named(by_name_, name)) {
    if (upload->start_order >= version.start_order && !upload->is_missing() &&
        (range ? upload->contains(*range) : !upload->offset)) {
      version = {upload->start_order, upload};
    }
  }
  for (const auto& [same, upload] : entries_named(partial_, name)) {
    // ffmpeg sends an empty file beside one that grows, and either may begin first.
    const bool may_get_it =
        !range || (range->offset >= upload->offset && upload->offset + upload->bytes > 0);
    if (upload->start_order > version.start_order && may_get_it)
      version = {upload->start_order, nullptr, upload};
  }
  return version;
}

std::string_view UploadStore::bytes_of(const Upload& upload) const {
  if (upload.kind != FileKind::kSegment) return upload.body;
  return {segment_store_.data_of(upload.serial), upload.bytes};
}

SharedUpload UploadStore::segment(const Version& version, const std::optional<SubRange>& range,
                                  bool keeps_rest) {
  if (version.whole != nullptr) return uploads_.at(version.whole->serial);
  if (version.partial == nullptr || !range) return nullptr;
  PartialUpload& growing = *version.partial;
  if (range->end() > growing.offset + growing.bytes) {
    growing.awaited_end = std::min(range->end(), growing.awaited_end.value_or(UINT64_MAX));
    return nullptr;
  }
  recall_loan();
  SharedUpload piece = add_segment(growing, *range).value_or(nullptr);
  if (piece && (!keeps_rest || growing.bytes > context_.options.max_segment_bytes / 2)) {
    growing.buffer.erase(0, range->end() - growing.offset);
    growing.offset = range->end();
    growing.bytes = growing.buffer.size();
    growing.held_since = piece->arrived_at;
  }
  return piece;
}

SharedUpload UploadStore::attachment(std::string_view name, const std::optional<SubRange>& range) {
  if (!range) {
    Upload* const whole = latest_whole(name);
    if (whole == nullptr || whole->bytes > kMaxAttachmentBytes) return nullptr;
    make_attachment(*whole);
    return uploads_.at(whole->serial);
  }
  const Version version = latest(name, range);
  if (version.start_order == 0 || range->bytes > kMaxAttachmentBytes) return nullptr;
  for (const auto& [same, piece] : entries_named(by_name_, name)) {
    if (piece->kind == FileKind::kAttachment && piece->start_order == version.start_order &&
        piece->offset == range->offset && piece->bytes == range->bytes) {
      return uploads_.at(piece->serial);
    }
  }
  const bool is_whole = version.whole != nullptr;
  const std::string_view held = is_whole ? bytes_of(*version.whole) : version.partial->body();
  const std::uint64_t start =
      is_whole ? version.whole->offset.value_or(0) : version.partial->offset;
  if (range->end() > start + held.size()) return nullptr;
  return insert({.kind = FileKind::kAttachment,
                 .serial = next_serial(),
                 .name = std::string(name),
                 .start_order = version.start_order,
                 .bytes = range->bytes,
                 .offset = range->offset,
                 .body = std::string(held.substr(range->offset - start, range->bytes)),
                 .is_versioned = true});
}

SharedUpload UploadStore::placeholder(const std::string& name, FileKind kind) {
  for (const auto& [same, upload] : entries_named(by_name_, name)) {
    if (upload->kind == kind) return uploads_.at(upload->serial);
  }
  return insert({.kind = kind, .serial = next_serial(), .name = name});
}

// Keeping and dropping

SharedUpload UploadStore::insert(Upload upload) {
  auto shared = std::make_shared<Upload>(std::move(upload));
  by_name_.emplace(shared->name, shared.get());
  uploads_.emplace_hint(uploads_.end(), shared->serial, shared);
  return shared;
}

UploadStore::Uploads::iterator UploadStore::erase(Uploads::iterator upload) {
  const auto others = entries_named(by_name_, upload->second->name);
  by_name_.erase(std::ranges::find_if(
      others, [&](const auto& one) { return one.second == upload->second.get(); }));
  segment_store_.release(upload->first);
  return uploads_.erase(upload);
}

void UploadStore::make_attachment(Upload& upload) {
  if (upload.kind != FileKind::kSegment) return;
  upload.body = bytes_of(upload);
  upload.kind = FileKind::kAttachment;
  segment_store_.release(upload.serial);
}

bool UploadStore::mark_deleted(std::string_view name) {
  for (const auto& [same, upload] : entries_named(by_name_, name)) upload->is_deleted = true;
  return by_name_.contains(name);
}

void UploadStore::drop_unused(Clock::time_point named_by) {
  std::vector<Serial> spares;
  for (auto entry = uploads_.begin(); entry != uploads_.end();) {
    Upload& upload = *entry->second;
    bool stays = entry->second.use_count() > 1;
    if (!stays && (upload.kind == FileKind::kAttachment || !upload.is_listed)) {
      const bool is_current =
          !upload.is_deleted && (upload.offset ? upload.kind == FileKind::kSegment
                                               : latest_whole(upload.name) == &upload);
      const bool is_awaited = upload.kind == FileKind::kSegment && upload.arrived_at >= named_by;
      const bool is_spare =
          !is_awaited && !upload.offset &&
          (upload.kind == FileKind::kAttachment || upload.bytes <= kMaxUnnamedSpareBytes);
      stays = is_current && (is_awaited || is_spare);
      has_changed_ |= upload.kind == FileKind::kSegment && !(is_current && is_awaited);
      if (is_current && is_spare) {
        make_attachment(upload);
        spares.push_back(upload.serial);
      }
    }
    has_changed_ |= !stays && upload.is_deleted;
    entry = stays ? std::next(entry) : erase(entry);
  }
  // Spares that have been used are the likeliest to be used again, and then the newest.
  std::ranges::stable_sort(spares, {}, [&](Serial spare) { return uploads_.at(spare)->is_listed; });
  std::size_t bytes = 0;
  for (auto spare = spares.rbegin(); spare != spares.rend(); ++spare) {
    bytes += uploads_.at(*spare)->bytes;
    if (bytes > kMaxSpareBytes || static_cast<std::size_t>(spare - spares.rbegin()) >= kMaxSpares) {
      erase(uploads_.find(*spare));
    }
  }
}

bool UploadStore::evict(std::size_t count) {
  const std::size_t before = uploads_.size();
  for (auto entry = uploads_.begin();
       entry != uploads_.end() && before - uploads_.size() < count;) {
    entry->second->is_evicted = entry->second->kind == FileKind::kSegment;
    entry = entry->second->is_evicted ? erase(entry) : std::next(entry);
  }
  has_changed_ |= uploads_.size() < before;
  return uploads_.size() < before;
}

void UploadStore::apply_evictions() {
  if (std::exchange(evictions_seen_, segment_store_.evictions()) == segment_store_.evictions())
    return;
  for (auto entry = uploads_.begin(); entry != uploads_.end();) {
    Upload& upload = *entry->second;
    upload.is_evicted = upload.kind == FileKind::kSegment && !segment_store_.holds(upload.serial);
    entry = upload.is_evicted ? erase(entry) : std::next(entry);
  }
  has_changed_ = true;
}

void UploadStore::clear() {
  while (!uploads_.empty()) erase(uploads_.begin());
  has_changed_ = true;
}

void UploadStore::release_rings() {
  segment_store_.clear();
  index_serial_.reset();
  has_changed_ = false;
}

bool UploadStore::has_segments() const {
  return std::ranges::any_of(
      uploads_, [](const auto& entry) { return entry.second->kind == FileKind::kSegment; });
}

std::size_t UploadStore::attachment_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [serial, upload] : uploads_) bytes += upload->body.size();
  return bytes;
}

// Sending

Result<RsChunk> UploadStore::borrow(std::size_t bytes) {
  recall_loan();
  auto chunk = segment_store_.borrow(bytes, expected_segments_);
  apply_evictions();
  return chunk;
}

/// Adds the trailer to a chunk whose first `bytes` are filled, and sends it with the next serial.
Result<void> UploadStore::send(const RsChunk& chunk, std::size_t bytes, std::string_view name,
                               const StreamState& state) {
  ++footer_.serial;
  footer_.made_us = wall_clock_us();
  footer_.state = state;
  footer_.name_bytes = static_cast<std::uint32_t>(name.size());
  char* const trailer = static_cast<char*>(chunk.data) + bytes;
  std::memcpy(std::ranges::copy(name, trailer).out, &footer_, sizeof footer_);
  return segment_store_.send(chunk, bytes + trailer_bytes(name), footer_.serial);
}

/// Sends `range` of an upload as a segment. If `from` is in the ring, `range` must be all of it.
Result<SharedUpload> UploadStore::add_segment(PartialUpload& from, const SubRange& range) {
  if (uploads_.size() >= kMaxFiles) evict(1);
  std::optional<RsChunk> chunk = std::exchange(from.loan, std::nullopt);
  if (chunk) {
    borrower_ = nullptr;
  } else {
    const auto room = borrow(range.bytes + trailer_bytes(from.file));
    if (!room) return fail(room.error());
    std::memcpy(room->data, from.buffer.data() + (range.offset - from.offset), range.bytes);
    chunk = *room;
  }
  return send(*chunk, range.bytes, from.file).map([&] {
    return insert({.serial = footer_.serial,
                   .name = from.file,
                   .start_order = from.start_order,
                   .bytes = range.bytes,
                   .arrived_at = Clock::now(),
                   .offset = range.offset,
                   .is_versioned = true});
  });
}

bool UploadStore::needs_index() const {
  return has_changed_ || (index_serial_ && !segment_store_.holds(*index_serial_));
}

void UploadStore::append_to(std::string& index) const {
  for (const auto& [serial, upload] : uploads_) {
    const bool is_segment = upload->kind == FileKind::kSegment;
    if (!is_segment && upload.use_count() == 1) continue;  // Spares are not listed.
    append_file(index, {upload->kind,
                        serial,
                        is_segment ? std::string_view() : upload->name,
                        upload->body,
                        {},
                        upload->is_listed,
                        upload->is_versioned});
  }
}

Result<void> UploadStore::send_index(std::string_view index, const StreamState& state) {
  has_changed_ = false;
  if (index_serial_) segment_store_.release(*index_serial_);
  return borrow(index.size() + trailer_bytes({})).and_then([&](const RsChunk& chunk) {
    std::ranges::copy(index, static_cast<char*>(chunk.data));
    return send(chunk, index.size(), {}, state).map([this] {
      index_serial_ = footer_.serial;
      segment_store_.destroy_unused_rings();
    });
  });
}

}  // namespace rs::internal

#include "streams/hls/edge_files.h"

#include <algorithm>

namespace rs::internal {
namespace {

std::size_t hash_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

/// Hashes MPEG-TS without the packet headers, which hold the continuity counter. 0 if it is not TS.
std::size_t hash_of_media(std::string_view bytes) {
  constexpr std::size_t kPacketBytes = 188;
  constexpr std::size_t kHeaderBytes = 4;
  std::size_t hash = 0;
  for (; !bytes.empty(); bytes.remove_prefix(kPacketBytes)) {
    if (bytes.size() < kPacketBytes || bytes.front() != 'G') return 0;
    hash = 31 * hash + hash_of(bytes.substr(kHeaderBytes, kPacketBytes - kHeaderBytes));
  }
  return hash;
}

}  // namespace

void EdgeFiles::add_segment(std::uint64_t source, Serial serial, const RsChunk& chunk,
                            std::string name, Clock::time_point now) {
  if (files_.size() >= 4 * kMaxFiles) return;  // Only a broken node sends so many with no index.
  File& file = files_.try_emplace(serial, File{.source = source, .arrived_at = now}).first->second;
  // A segment comes again when a source is followed anew, and then replaces its saved copy.
  if (file.segment && file.segment->chunk.data == nullptr) return;
  file.segment = std::make_shared<Segment>(chunk, std::move(name));
}

void EdgeFiles::add_attachment(std::uint64_t source, const IndexedFile& indexed,
                               std::string_view body) {
  File& file = files_.try_emplace(indexed.serial, File{.source = source}).first->second;
  if (file.segment && file.segment->chunk.data == nullptr) return;
  RsChunk nowhere{};
  nowhere.size = body.size();
  file.segment = std::make_shared<Segment>(nowhere, std::string(indexed.name));
  file.segment->save(std::make_shared<const std::string>(body));
}

void EdgeFiles::apply_index(std::uint64_t source, const StreamIndex& index, Serial until) {
  for (auto entry = files_.begin(); entry != files_.end();) {
    File& file = entry->second;
    const bool is_covered = file.source == source && entry->first <= until;
    const IndexedFile* const indexed = is_covered ? index.find(entry->first) : nullptr;
    if (indexed != nullptr) {
      file.is_listed = indexed->is_listed;
      file.is_versioned = indexed->is_versioned;
    }
    entry = is_covered && indexed == nullptr ? files_.erase(entry) : std::next(entry);
  }
}

void EdgeFiles::end_ring(RsId ring, bool saves) {
  const auto is_in_ring = [&](const auto& entry) {
    return entry.second.segment->chunk.stream == ring && !entry.second.segment->is_saved;
  };
  if (!saves) return void(std::erase_if(files_, is_in_ring));
  std::for_each(files_.rbegin(), files_.rend(), [&](auto& entry) {  // The newest matter most.
    if (is_in_ring(entry) && !cache_.save(*entry.second.segment)) (void)digest_of(entry.second);
  });
}

void EdgeFiles::drop_source(std::uint64_t source) {
  std::erase_if(files_, [&](const auto& entry) { return entry.second.source == source; });
}

void EdgeFiles::expire_names(Clock::time_point now) {
  const Duration memory = bindings_.size() > kMaxFiles ? kNameMemoryAtLeast : kNameMemory;
  for (auto entry = bindings_.begin(); entry != bindings_.end();) {
    NameBinding& binding = entry->second;
    binding.gone_at = files_.contains(binding.serial)
                          ? std::nullopt
                          : std::optional(binding.gone_at.value_or(now));
    entry =
        now - binding.gone_at.value_or(now) > memory ? bindings_.erase(entry) : std::next(entry);
  }
}

const EdgeFiles::File* EdgeFiles::file(Serial serial) const {
  const auto found = files_.find(serial);
  return found == files_.end() ? nullptr : &found->second;
}

std::optional<EdgeFiles::Digest> EdgeFiles::digest_of(File& file) {
  Digest digest;
  const auto read = [&](Bytes bytes) {
    digest = {hash_of(rocketnet::text_of(bytes)), hash_of_media(rocketnet::text_of(bytes))};
  };
  if (!file.digest && file.segment->use(manager_, read)) file.digest = digest;
  return file.digest;
}

EdgeFiles::Similarity EdgeFiles::compare(Serial one, Serial other) {
  constexpr std::size_t kDistinctBytes = 512;
  const auto first = files_.find(one);
  const auto second = files_.find(other);
  if (first == files_.end() || second == files_.end()) return Similarity::kNone;
  const Segment& left = *first->second.segment;
  const Segment& right = *second->second.segment;
  // Tiny files, such as empty subtitles, may be alike without being the same.
  if (left.chunk.size != right.chunk.size ||
      (left.name != right.name && left.chunk.size < kDistinctBytes)) {
    return Similarity::kNone;
  }
  const auto ours = digest_of(first->second);
  const auto theirs = digest_of(second->second);
  if (!ours || !theirs) return Similarity::kNone;
  if (ours->bytes == theirs->bytes) return Similarity::kSameBytes;
  return ours->media != 0 && ours->media == theirs->media ? Similarity::kSameMedia
                                                          : Similarity::kNone;
}

std::shared_ptr<Segment> EdgeFiles::intact(Serial serial) {
  const File* const wanted = file(serial);
  if (wanted == nullptr) return nullptr;
  if (wanted->segment->is_intact(manager_)) return wanted->segment;
  if (!wanted->digest) return nullptr;
  for (const auto& [other, twin] : files_) {
    if (twin.source != wanted->source && compare(serial, other) == Similarity::kSameBytes &&
        twin.segment->is_intact(manager_)) {
      return twin.segment;
    }
  }
  return nullptr;
}

bool EdgeFiles::bind_name(Serial serial) {
  const File* const wanted = file(serial);
  if (wanted == nullptr) return true;
  if (wanted->is_versioned) return false;
  NameBinding& binding =
      bindings_.try_emplace(hash_of(wanted->segment->name), NameBinding{serial}).first->second;
  if (binding.serial != serial && compare(binding.serial, serial) == Similarity::kSameBytes)
    binding = {serial};
  return binding.serial == serial;
}

std::optional<EdgeFiles::FoundFile> EdgeFiles::find(std::string_view name, Serial serial) {
  auto segment = intact(serial);
  if (!segment || file(serial)->segment->name != name) return std::nullopt;
  return FoundFile{std::move(segment), serial};
}

std::optional<EdgeFiles::FoundFile> EdgeFiles::find_plain(std::string_view name,
                                                          std::uint64_t source) {
  if (const auto bound = bindings_.find(hash_of(name)); bound != bindings_.end()) {
    return find(name, bound->second.serial);
  }
  std::optional<FoundFile> latest;
  for (const auto& [serial, file] : files_) {
    if (file.source != source || file.segment->name != name) continue;
    if (file.is_listed && bind_name(serial)) return find(name, serial);
    latest = find(name, serial);
  }
  if (latest) latest->is_bound = false;
  return latest;
}

}  // namespace rs::internal

#include "rbmq/log/format.h"

#include <fmt/core.h>

#include <charconv>

namespace rbmq::internal::log {
namespace {

/// Takes a number, and the character after it, off the front of `text`.
template <class Number>
Number take_name_part(std::string_view& text, int base = 10) {
  Number number = 0;
  const char* const end = std::from_chars(text.data(), text.data() + text.size(), number, base).ptr;
  text.remove_prefix(std::min<std::size_t>(end - text.data() + 1, text.size()));
  return number;
}

}  // namespace

Place Place::after(const BatchHeader& batch) const {
  Place next{batch.end_offset(), position + batch.bytes, std::max(max_time, batch.max_time), gaps};
  if (batch.base_offset == offset) return next;
  for (const std::uint64_t word : {position + 1, static_cast<std::uint64_t>(batch.base_offset)}) {
    next.gaps = (next.gaps ^ word) * 0x9e3779b97f4a7c15;
    next.gaps ^= next.gaps >> 32;
  }
  return next;
}

std::optional<FileName> FileName::parse(const std::string& name) {
  std::string_view rest = name;
  FileName parsed;
  parsed.id.log.topic = take_name_part<TopicId>(rest, 16);
  parsed.id.log.index = take_name_part<PartitionIndex>(rest);
  parsed.id.log.generation = take_name_part<Serial>(rest);
  parsed.id.base = take_name_part<Offset>(rest);
  if (rest == "start") {
    parsed.kind = Kind::kStart;
  } else {
    parsed.id.serial = take_name_part<Serial>(rest);
    parsed.kind = rest == "index" ? Kind::kIndex : Kind::kSegment;
  }
  if (parsed.id.base < 0 || parsed.text() != name) return {};
  return parsed;
}

std::string FileName::text() const {
  const std::string stem =
      fmt::format("{:016x}-{}-{}.{:020}", id.log.topic, id.log.index, id.log.generation, id.base);
  if (kind == Kind::kStart) return stem + ".start";
  return fmt::format("{}-{}.{}", stem, id.serial, kind == Kind::kIndex ? "index" : "log");
}

std::byte* add_record(storage::FrameBuffer& frame, RecordKind kind, Bytes body,
                      std::size_t extra_bytes) {
  using rocketnet::internal::put_bytes;
  const RecordHead head{kind, static_cast<std::uint32_t>(body.size() + extra_bytes)};
  std::byte* const at = frame.extend(sizeof head + head.bytes);
  return put_bytes(put_bytes(at, rocketnet::internal::encode(head)), body);
}

}  // namespace rbmq::internal::log

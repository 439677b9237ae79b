// Streams, as a pipe carries them, and the small files that are replaced whole.

#include "storage/stream.h"

#include "storage/table.h"
#include "support/results.h"

namespace rocket::test {
namespace {

std::string stream_of(const std::vector<std::string>& payloads) {
  std::string stream;
  StreamWriter writer({.content = kTableContent}, [&](Bytes bytes) {
    stream += rocketnet::text_of(bytes);
    return Result<void>();
  });
  for (const std::string& payload : payloads) {
    writer.append(rocketnet::bytes_of(payload));
    must(writer.flush());
  }
  must(writer.finish());
  return stream;
}

/// Reads a few bytes at a time, as from a slow pipe.
Result<std::vector<std::string>> payloads_of(std::string_view stream, std::size_t limit = 1 << 20) {
  const auto source = [&](rocketnet::MutableBytes into) -> Result<std::size_t> {
    const std::size_t count =
        stream.copy(reinterpret_cast<char*>(into.data()), std::min<std::size_t>(into.size(), 13));
    stream.remove_prefix(count);
    return count;
  };
  StreamReader reader(FileKind::kStream, kTableContent, "the stream", source, limit);
  for (std::vector<std::string> payloads;;) {
    const Result<std::optional<Bytes>> next = reader.next();
    if (!next) return fail(next.error());
    if (!*next) return payloads;
    payloads.emplace_back(rocketnet::text_of(**next));
  }
}

TEST(Streams, CarryTheirPayloadsUpToTheLimit) {
  const std::vector<std::string> payloads{"one", std::string(100'000, 'x'), "three"};
  EXPECT_EQ(must(payloads_of(stream_of(payloads), 100'000)), payloads);
  EXPECT_ERROR(payloads_of(stream_of(payloads), 99'999), Errc::kLost, "too long");
  EXPECT_TRUE(must(payloads_of(stream_of({}))).empty());
}

TEST(Streams, ThatAreCutShortFlippedOrExtendedAreRefused) {
  const std::string stream = stream_of({"one", "two"});
  for (std::size_t at = 0; at < stream.size(); ++at) {
    EXPECT_ERROR(payloads_of(stream.substr(0, at)), Errc::kLost, "the stream") << at;
    std::string flipped = stream;
    flipped[at] ^= 2;
    EXPECT_FALSE(payloads_of(flipped)) << at;
  }
  EXPECT_ERROR(payloads_of(stream + stream), Errc::kLost, "bytes follow its end");
}

TEST(Documents, AreTheOldOrTheNewAfterAPowerFailureAtAnyStep) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    sim::Disk disk(seed);
    const Folder folder = must(Folder::create(disk, "/data"));
    ASSERT_OK(folder.write_document("note", kTableContent, "old"));
    disk.halt_after(seed % 10);
    const bool written = folder.write_document("note", kTableContent, "new").has_value();
    disk.power_failure();
    const std::string text = must(folder.read_document("note", kTableContent));
    EXPECT_TRUE(text == "new" || (text == "old" && !written)) << seed;
  }
}

}  // namespace
}  // namespace rocket::test

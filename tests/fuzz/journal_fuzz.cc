// Segments, snapshots and streams. Random bytes would never pass a checksum, so the input is a
// script that makes files of well-formed frames with any fields, and then damages them.

#include <map>
#include <string>

#include "base/check.h"
#include "base/codec.h"
#include "sim/disk.h"
#include "storage/replay.h"
#include "storage/segment_writer.h"
#include "storage/stream.h"

namespace {

using namespace rocketnet;
using namespace rocketnet::storage;
using internal::encode;

constexpr Content kContent{{'F', 'U', 'Z', 'Z'}, 1};

struct Step {
  std::uint8_t action;
  std::uint8_t small;
  std::uint16_t large;
};

std::map<std::string, std::string> make_files(Bytes script) {
  std::map<std::string, std::string> files;
  std::string* file = nullptr;
  FileHeader header;
  while (const auto step = internal::take<Step>(script)) {
    const unsigned action = file == nullptr ? 0 : step->action % 6;
    const Bytes bytes = script.first(std::min<std::size_t>(step->small, script.size()));
    if (action == 0) {
      const bool is_log = step->small % 4 != 0;
      const std::uint64_t number = 1 + step->small / 4 % 4;
      header = make_file_header({is_log ? FileKind::kLog : FileKind::kSnapshot, kContent,
                                 step->small / 128U, number, step->large});
      file = &files[is_log ? segment_name(number) : snapshot_name(number)];
      *file = text_of(encode(header));
    } else if (action <= 2) {
      const FrameType type = action == 1 ? FrameType::kData : FrameType::kEnd;
      file->append(
          text_of(encode(make_frame_header(header, file->size(), type, bytes, step->large))));
    }
    if (action >= 1 && action <= 3) {
      file->append(text_of(bytes));
      script = script.subspan(bytes.size());
    }
    if (action == 4) file->resize(step->large % (file->size() + 512));
    if (action == 5 && !file->empty())
      (*file)[step->large % file->size()] = static_cast<char>(step->small);
  }
  return files;
}

Result<JournalState> read_journal(const Folder& folder, std::string& payloads, unsigned* flaws) {
  ReplayHandlers handlers{[&](Bytes payload) {
    payloads.append(text_of(payload)).append("|");
    return Result<void>();
  }};
  if (flaws != nullptr) handlers.on_damage = [flaws](const Error&) { ++*flaws; };
  return replay(folder, kContent, handlers);
}

void read_as_stream(File& file) {
  StreamReader reader(FileKind::kSnapshot, kContent, "it", read_from(file), 200);
  while (const std::optional<Bytes> payload = reader.next().value_or(std::nullopt)) {
    ROCKET_CHECK(payload->size() <= 200 && reader.bytes_read() <= must(file.size()));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rocket::sim::Disk disk(1);
  const Folder folder = must(Folder::create(disk, "/journal"));
  for (const auto& [name, bytes] : make_files(std::as_bytes(std::span(data, size)))) {
    disk.set_contents(folder.path_of(name), bytes);
    read_as_stream(*must(folder.open_file(name, OpenMode::kRead)));
  }

  // A start succeeds exactly when a check finds no flaw, and then both read the same.
  std::string started;
  std::string checked;
  unsigned flaws = 0;
  const Result<JournalState> state = read_journal(folder, started, nullptr);
  const bool passes = read_journal(folder, checked, &flaws) && flaws == 0;
  ROCKET_CHECK(state.has_value() == passes);
  if (!state) return 0;
  ROCKET_CHECK(started == checked);

  // What is appended then follows all that, and nothing that was cut off comes back.
  SegmentWriter writer = must(SegmentWriter::open(folder, kContent, *state, {64, false}));
  FrameBuffer frame;
  *frame.extend(1) = std::byte{'x'};
  must(writer.write(frame));
  std::string again;
  must(read_journal(folder, again, nullptr));
  ROCKET_CHECK(again == started + "x|");
  return 0;
}

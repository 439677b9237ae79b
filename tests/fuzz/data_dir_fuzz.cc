// What Nessie's files hold within their checksums: records, as logs, snapshots and dumps have them,
// and the files `node` and `peers`.

#include <string>

#include "durability/check.h"
#include "durability/lineage.h"
#include "durability/node_folder.h"
#include "durability/table_salvage.h"
#include "protocol/record_stream.h"
#include "sim/disk.h"
#include "storage/segment_writer.h"
#include "storage/snapshot_writer.h"

namespace {

using namespace nessie;
using namespace nessie::internal;
using rocketnet::must;

/// Returns how many records a dump gives back, which must be those that went in.
std::uint64_t read_as_dump(Bytes payload) {
  rocket::sim::Disk disk(1);
  const auto file = must(disk.open("/dump", storage::OpenMode::kCreate));
  storage::StreamWriter writer({.content = kRecordContent}, storage::write_to(*file));
  writer.append(payload);
  must(writer.finish());

  RecordStreamReader reader("the dump", storage::read_from(*file));
  std::uint64_t records = 0;
  for (;; ++records) {
    const Result<std::optional<KeyRecord>> record = reader.next();
    ROCKET_CHECK(payload.empty() == (record && !*record));
    if (!record || !*record) return records;
    std::vector<std::byte> encoded((*record)->encoded_bytes());
    encode_record(**record, encoded.data());
    ROCKET_CHECK(text_of(payload).starts_with(text_of(encoded)));
    payload = payload.subspan(encoded.size());
  }
}

/// Whatever the records, a salvaged folder is intact and can be divided among other shards.
void salvage(Bytes payload, std::uint64_t records) {
  rocket::sim::Disk disk(1);
  NodeIdentity identity{"fuzz", 1, 1, 0, 1};
  {
    const NodeFolder folder = must(open_node_folder(disk, "/data", identity, 1));
    const storage::Folder& shard = folder.shards.front();
    must(shard.remove(storage::segment_name(1)));
    must(storage::SegmentWriter::create(shard, kRecordContent, 1));
    storage::SnapshotWriter snapshot(shard, {storage::FileKind::kSnapshot, kRecordContent, 1, 1});
    storage::FrameBuffer frame;
    put_bytes(frame.extend(payload.size()), payload);
    must(snapshot.write(frame).and_then([&] { return snapshot.publish(); }));
  }
  ROCKET_CHECK(must(check_folder(disk, "/data", {"/saved"})).records == records);
  const DataDirReport saved = must(check_folder(disk, "/saved", {}));
  ROCKET_CHECK(saved.flaws == 0 && saved.records == records);
  identity.shards = 3;
  const Result<NodeFolder> divided = open_node_folder(disk, "/saved", identity, 2);
  ROCKET_CHECK(divided || divided.error().code() == Errc::kInvalidArgument);
}

/// The records that a salvage makes for tables are well formed, and leave nothing more to be made.
void rebuild_tables(Bytes payload) {
  TableSalvage salvage;
  while (const std::optional<KeyRecord> record = take_record(payload)) salvage.note(*record);
  TableSalvage mended = salvage;
  must(salvage.rebuild([&](const KeyRecord& record) {
    const std::string_view value = text_of(record.value);
    const bool of_table = table_key_kind(record.key) == TableKeyKind::kTable;
    ROCKET_CHECK(of_table ? TableRecord::decode(value).has_value()
                          : MeganodeRecord::decode(value).has_value());
    mended.note(record);
    return Result<void>();
  }));
  ROCKET_CHECK(must(mended.rebuild([](const KeyRecord&) { return Result<void>(); })).empty());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Bytes bytes = std::as_bytes(std::span(data, size));
  salvage(bytes, read_as_dump(bytes));
  rebuild_tables(bytes);
  if (const auto identity = decode_identity(bytes)) {
    ROCKET_CHECK(decode_identity(bytes_of(encode_identity(*identity))) == identity);
  }
  if (auto lineage = decode_lineage(bytes)) {
    lineage->add_run(1, 1);
    const auto again = decode_lineage(bytes_of(encode_lineage(*lineage)));
    ROCKET_CHECK(again && again->runs == lineage->runs && again->peers == lineage->peers);
  }
  return 0;
}

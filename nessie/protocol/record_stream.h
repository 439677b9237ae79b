#pragma once

#include <optional>
#include <string>

#include "protocol/record.h"
#include "storage/stream.h"

// A dump: records in the frames of storage/frame.h, for a pipe or a file. A later record of a key
// replaces an earlier one. A table is a record under its `table_record_key`, with its scheme and no
// value, and then its entries in order, each under its `NamedKey`.

namespace nessie::internal {

/// Errors: those of the sink.
class RecordStreamWriter {
 public:
  explicit RecordStreamWriter(storage::ByteSink sink)
      : stream_({.kind = storage::FileKind::kStream, .content = kRecordContent}, std::move(sink)) {}

  [[nodiscard]] Result<void> add(const KeyRecord& record) {
    encode_record(record, stream_.extend(record.encoded_bytes()));
    return stream_.flush_if_full();
  }
  /// Without this, a reader takes the stream for cut short.
  [[nodiscard]] Result<void> finish() { return stream_.finish(); }
  [[nodiscard]] std::uint64_t bytes_written() const { return stream_.bytes_written(); }

 private:
  storage::StreamWriter stream_;
};

class RecordStreamReader {
 public:
  /// Errors begin with `name`, such as "the dump".
  RecordStreamReader(std::string name, storage::ByteSource source)
      : stream_(storage::FileKind::kStream, kRecordContent, std::move(name), std::move(source),
                storage::StreamWriter::kFrameBytes + kMaxEntryBytes) {}

  /// The next record, whose bytes last until the next call, or nothing at the stream's proper end.
  /// No record is given before its checksum has matched.
  /// Errors: the source's, kLost (damaged or cut short), kUnsupported (a later format).
  [[nodiscard]] Result<std::optional<KeyRecord>> next() {
    while (rest_.empty()) {
      const Result<std::optional<Bytes>> payload = stream_.next();
      if (!payload) return fail(payload.error());
      if (!*payload) return std::nullopt;
      rest_ = **payload;
    }
    const std::optional<KeyRecord> record = take_record(rest_);
    if (!record) return fail(stream_.reject_frame(malformed_record().message()));
    return record;
  }
  [[nodiscard]] std::uint64_t bytes_read() const { return stream_.bytes_read(); }

 private:
  storage::StreamReader stream_;
  Bytes rest_;  ///< Of the present frame.
};

}  // namespace nessie::internal

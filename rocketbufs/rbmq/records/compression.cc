#include "rbmq/records/compression.h"

#define ZLIB_CONST
#include <fmt/core.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include <memory>

#include "base/check.h"
#include "rbmq/records/big_endian.h"

namespace rbmq::internal {
namespace {

constexpr int kGzipWindowBits = 15 + 16;  // The 16 asks for gzip's framing.
/// Java's clients frame Snappy in blocks, after this and two version numbers. Others send one
/// block.
constexpr std::string_view kSnappyFraming{"\x82SNAPPY\0", 8};
constexpr std::size_t kSnappyFramingBytes = 16;

tl::unexpected<Refusal> undecodable() {
  return refuse(Code::kCorruptMessage, "the batch's records cannot be decompressed");
}

tl::unexpected<Refusal> too_large_when_opened(std::size_t max_bytes) {
  return refuse(Code::kMessageTooLarge,
                fmt::format("the batch's records take more than {} when decompressed; send smaller "
                            "batches, or raise the topic's max.message.bytes",
                            rocketnet::format_size(max_bytes)));
}

/// What one call of a streaming decoder did.
struct DecodeStep {
  std::size_t read = 0;
  std::size_t written = 0;
  bool ends_frame = false;
};

/// Calls `step(input, room)`, which returns nothing for bad input, until the last frame ends.
template <class Step>
Outcome<void> decode_stream(Bytes packed, std::size_t max_bytes, ByteQueue& out, const Step& step) {
  const std::size_t first_room = std::max(4 * packed.size(), 16 * kKiB);
  for (;;) {
    const std::size_t room = std::min(std::max(out.size(), first_room), max_bytes + 1 - out.size());
    const std::optional<DecodeStep> done = step(packed, MutableBytes(out.extend(room), room));
    if (!done) return undecodable();
    out.retract(room - done->written);
    packed = packed.subspan(done->read);
    if (out.size() > max_bytes) return too_large_when_opened(max_bytes);
    if (done->ends_frame && packed.empty()) return {};
    if (done->read + done->written == 0) return undecodable();
  }
}

void point_at(z_stream& stream, Bytes input, MutableBytes room) {
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  stream.next_out = reinterpret_cast<Bytef*>(room.data());
  stream.avail_out = static_cast<uInt>(room.size());
}

Outcome<void> decode_gzip(Bytes packed, std::size_t max_bytes, ByteQueue& out) {
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end(&stream, inflateEnd);
  return decode_stream(packed, max_bytes, out, [&](Bytes input, MutableBytes room) {
    point_at(stream, input, room);
    const int status = inflate(&stream, Z_NO_FLUSH);
    const DecodeStep done{input.size() - stream.avail_in, room.size() - stream.avail_out,
                          status == Z_STREAM_END};
    if (done.ends_frame) inflateReset(&stream);
    return status == Z_OK || done.ends_frame ? std::optional(done) : std::nullopt;
  });
}

Outcome<void> decode_lz4(Bytes packed, std::size_t max_bytes, ByteQueue& out) {
  static thread_local const std::unique_ptr<LZ4F_dctx, LZ4F_errorCode_t (*)(LZ4F_dctx*)> context(
      [] {
        LZ4F_dctx* made = nullptr;
        if (LZ4F_createDecompressionContext(&made, LZ4F_VERSION) != 0) throw std::bad_alloc();
        return made;
      }(),
      LZ4F_freeDecompressionContext);
  LZ4F_resetDecompressionContext(context.get());
  return decode_stream(packed, max_bytes, out, [&](Bytes input, MutableBytes room) {
    DecodeStep done{input.size(), room.size()};
    const std::size_t status = LZ4F_decompress(context.get(), room.data(), &done.written,
                                               input.data(), &done.read, nullptr);
    done.ends_frame = status == 0;
    return LZ4F_isError(status) != 0 ? std::nullopt : std::optional(done);
  });
}

Outcome<void> decode_zstd(Bytes packed, std::size_t max_bytes, ByteQueue& out) {
  static thread_local const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context(
      ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_DCtx_reset(context.get(), ZSTD_reset_session_only);
  return decode_stream(packed, max_bytes, out, [&](Bytes input, MutableBytes room) {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{room.data(), room.size(), 0};
    const std::size_t status = ZSTD_decompressStream(context.get(), &to, &from);
    return ZSTD_isError(status) != 0 ? std::nullopt
                                     : std::optional(DecodeStep{from.pos, to.pos, status == 0});
  });
}

Outcome<void> decode_snappy_block(Bytes block, std::size_t max_bytes, ByteQueue& out) {
  const std::string_view text = rocketnet::text_of(block);
  std::size_t bytes = 0;
  if (snappy_uncompressed_length(text.data(), text.size(), &bytes) != SNAPPY_OK)
    return undecodable();
  if (bytes > max_bytes - out.size()) return too_large_when_opened(max_bytes);
  auto* const room = reinterpret_cast<char*>(out.extend(bytes));
  if (snappy_uncompress(text.data(), text.size(), room, &bytes) != SNAPPY_OK) return undecodable();
  return {};
}

Outcome<void> decode_snappy(Bytes packed, std::size_t max_bytes, ByteQueue& out) {
  if (packed.size() < kSnappyFramingBytes ||
      !rocketnet::text_of(packed).starts_with(kSnappyFraming))
    return decode_snappy_block(packed, max_bytes, out);
  for (packed = packed.subspan(kSnappyFramingBytes); !packed.empty();) {
    if (packed.size() < sizeof(std::uint32_t)) return undecodable();
    const std::size_t bytes = load_big_endian<std::uint32_t>(packed.data());
    packed = packed.subspan(sizeof(std::uint32_t));
    if (bytes > packed.size()) return undecodable();
    if (auto done = decode_snappy_block(packed.first(bytes), max_bytes, out); !done) return done;
    packed = packed.subspan(bytes);
  }
  return {};
}

/// Gives `encode` room for `bound` bytes, and keeps as many as it returns.
template <class Encode>
void encode_within(std::size_t bound, ByteQueue& out, const Encode& encode) {
  const std::size_t bytes = encode(MutableBytes(out.extend(bound), bound));
  // With that much room a library can only lack memory, and its error codes are huge numbers.
  if (bytes > bound) throw std::bad_alloc();
  out.retract(bound - bytes);
}

void encode_gzip(Bytes plain, ByteQueue& out) {
  constexpr int kDefaultMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindowBits, kDefaultMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end(&stream, deflateEnd);
  encode_within(deflateBound(&stream, plain.size()), out, [&](MutableBytes room) {
    point_at(stream, plain, room);
    ROCKET_CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
    return room.size() - stream.avail_out;
  });
}

}  // namespace

void compress(Compression codec, Bytes plain, ByteQueue& out) {
  if (codec == Compression::kGzip) return encode_gzip(plain, out);
  if (codec == Compression::kSnappy) {
    return encode_within(snappy_max_compressed_length(plain.size()), out, [&](MutableBytes room) {
      std::size_t bytes = room.size();
      ROCKET_CHECK(snappy_compress(rocketnet::text_of(plain).data(), plain.size(),
                                   reinterpret_cast<char*>(room.data()), &bytes) == SNAPPY_OK);
      return bytes;
    });
  }
  if (codec == Compression::kLz4) {
    LZ4F_preferences_t framing{};
    framing.frameInfo.blockMode = LZ4F_blockIndependent;  // Java's client reads no other kind.
    return encode_within(
        LZ4F_compressFrameBound(plain.size(), &framing), out, [&](MutableBytes room) {
          return LZ4F_compressFrame(room.data(), room.size(), plain.data(), plain.size(), &framing);
        });
  }
  ROCKET_CHECK(codec == Compression::kZstd);
  encode_within(ZSTD_compressBound(plain.size()), out, [&](MutableBytes room) {
    return ZSTD_compress(room.data(), room.size(), plain.data(), plain.size(), ZSTD_CLEVEL_DEFAULT);
  });
}

Outcome<void> decompress(Compression codec, Bytes packed, std::size_t max_bytes, ByteQueue& out) {
  out.consume(out.size());
  switch (codec) {
    case Compression::kGzip:
      return decode_gzip(packed, max_bytes, out);
    case Compression::kSnappy:
      return decode_snappy(packed, max_bytes, out);
    case Compression::kLz4:
      return decode_lz4(packed, max_bytes, out);
    case Compression::kZstd:
      return decode_zstd(packed, max_bytes, out);
    default:
      return refuse(Code::kUnsupportedCompressionType,
                    "the batch has an unknown compression; use gzip, snappy, lz4 or zstd");
  }
}

}  // namespace rbmq::internal

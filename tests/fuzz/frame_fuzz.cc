// Where a stream is split must never change the frames that come out of it, or its error.

#include <string>

#include "base/check.h"
#include "wire/frame_reader.h"

namespace {

using namespace rocketnet;
using namespace rocketnet::internal;

std::string transcript(Bytes stream, std::size_t piece_bytes, bool trusted) {
  FrameReader reader;
  if (trusted) reader.trust();
  std::string seen;
  const auto record = [&](const FrameHeader& header, Bytes body) {
    ROCKET_CHECK(body.size() == header.body_bytes);
    ROCKET_CHECK(trusted ||
                 (header.type == FrameType::kControl && body.size() <= kMaxControlBytes));
    seen.append(text_of(encode(header))).append(text_of(body));
    return header.flags % 2 == 0;  // As a transport does before a payload.
  };
  while (!stream.empty()) {
    const Bytes piece = stream.first(std::min(piece_bytes, stream.size()));
    const auto rest = reader.read(piece, record);
    if (!rest) return seen.append(rest.error().message());
    stream = stream.subspan(piece.size() - rest->size());
    reader.trim();
  }
  return seen;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Bytes stream = std::as_bytes(std::span(data, size));
  const auto choice = take<std::uint8_t>(stream).value_or(0);
  const bool trusted = choice % 2 == 0;
  ROCKET_CHECK(transcript(stream, 1 + choice / 2, trusted) == transcript(stream, size, trusted));
  return 0;
}

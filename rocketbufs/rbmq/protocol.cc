#include "rbmq/protocol.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/codec.h"
#include "rocketnet/log.h"

namespace rbmq::internal {
namespace {

using Words = std::array<std::uint32_t, 4>;

}  // namespace

Note Note::of_error(Verb verb, const Error& error) {
  return {.verb = verb,
          .value = static_cast<std::uint32_t>(error.code()),
          .text = std::string(error.message())};
}

Error Note::error() const {
  return rocketnet::internal::decode_error(value, rocketnet::bytes_of(text));
}

std::string to_bytes(const Note& note) {
  const Words words{static_cast<std::uint32_t>(note.verb), note.request, note.bid, note.value};
  return std::string(rocketnet::text_of(rocketnet::internal::encode(words))) + note.text;
}

std::optional<Note> parse_note(Bytes bytes) {
  const auto words = rocketnet::internal::take<Words>(bytes);
  if (!words) return std::nullopt;
  const auto [verb, request, bid, value] = *words;
  return Note{static_cast<Verb>(verb), request, bid, value, std::string(rocketnet::text_of(bytes))};
}

Result<void> check_topic(std::string_view name) {
  if (name.empty() || name.size() > kMaxTopicBytes) {
    return fail(Errc::kInvalidArgument, "a topic's name must be 1 to 255 bytes long");
  }
  const auto is_reserved = [](unsigned char c) {
    return c <= ' ' || c == 0x7f || c == '*' || c == '>';
  };
  if (std::ranges::none_of(name, is_reserved)) return {};
  return fail(Errc::kInvalidArgument,
              fmt::format("the topic {} has white space, a control character, * or >; choose a "
                          "name without them",
                          rocketnet::quote(name)));
}

}  // namespace rbmq::internal

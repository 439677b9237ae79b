#pragma once

#include <charconv>
#include <cstdint>
#include <string_view>

#include "base/queue.h"

namespace rocketnet::resp {

enum class Protocol : std::uint8_t { kResp2 = 2, kResp3 = 3 };

/// Encodes values onto the end of a queue. RESP2 gets the nearest form of what only RESP3 has.
/// `array`, `map`, `set` and `push` write a header, which that many values or pairs must follow.
class Writer {
 public:
  Writer(internal::ByteQueue& queue, Protocol protocol) : queue_(queue), protocol_(protocol) {}

  Writer& ok() { return raw("+OK\r\n"); }
  /// In these two a line break becomes a space, so a client's text cannot forge a reply.
  Writer& status(std::string_view text) { return line('+', text); }
  /// `text` starts with a code, as in "ERR syntax error".
  Writer& error(std::string_view text) { return line('-', text); }

  Writer& integer(std::int64_t number) { return header(':', number); }
  Writer& bulk(std::string_view bytes) { return bulk_header(bytes.size()).raw(bytes).raw("\r\n"); }
  /// Text that is meant for people, such as INFO's.
  Writer& verbatim(std::string_view text);
  Writer& null() { return raw(modern() ? "_\r\n" : "$-1\r\n"); }
  Writer& null_array() { return raw(modern() ? "_\r\n" : "*-1\r\n"); }

  Writer& array(std::size_t count) { return header('*', count); }
  Writer& map(std::size_t pairs) { return modern() ? header('%', pairs) : array(2 * pairs); }
  Writer& set(std::size_t count) { return header(modern() ? '~' : '*', count); }
  Writer& push(std::size_t count) { return header(modern() ? '>' : '*', count); }

  /// The bytes and CR LF must follow.
  Writer& bulk_header(std::size_t bytes) { return header('$', bytes); }
  Writer& raw(std::string_view encoded) {
    queue_.append(bytes_of(encoded));
    return *this;
  }

 private:
  [[nodiscard]] bool modern() const { return protocol_ == Protocol::kResp3; }
  Writer& line(char type, std::string_view text);

  template <class Number>
  Writer& header(char type, Number number) {
    char text[24] = {type};
    char* end = std::to_chars(text + 1, text + sizeof text - 2, number).ptr;
    *end++ = '\r';
    *end++ = '\n';
    return raw({text, end});
  }

  internal::ByteQueue& queue_;
  Protocol protocol_;
};

}  // namespace rocketnet::resp

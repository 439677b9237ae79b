// Any bytes as a home's page of a range, as the bounds of a request, and as the lines of
// `nessie table load`. What is accepted must keep its promises, and what is written must read back.

#include <fuzzer/FuzzedDataProvider.h>

#include "../../tools/nessie/entry_lines.h"
#include "client/table_runner.h"

namespace {

using namespace nessie;
using namespace nessie::internal;
using Pairs = std::vector<std::pair<std::string, std::string>>;

void check_page(FuzzedDataProvider& input) {
  const std::string body = input.ConsumeRandomLengthString(8);
  const BoundsHead head{input.ConsumeIntegralInRange<std::uint16_t>(0, 9),
                        input.ConsumeIntegralInRange<std::uint16_t>(0, 1)};
  const std::optional<Bounds> bounds = head.decode(body);
  if (!bounds) return;
  std::string again;
  ROCKET_CHECK(BoundsHead::encode(*bounds, again).from_bytes == head.from_bytes && again == body);

  const PageQuery query{
      .table = "t", .bounds = *bounds, .reverse = input.ConsumeBool(), .max_entries = 4};
  TablePage page;
  while (input.ConsumeBool()) {
    const std::string key = input.ConsumeRandomLengthString(4);
    const TableEntry entry{key, key};
    std::vector<std::byte> listed(listed_bytes(entry));
    put_entry(listed.data(), entry);
    page.reply += text_of(listed);
  }
  page.reply += input.ConsumeRandomLengthString(64);
  const RangeRequest::Reply reply{0, input.ConsumeIntegralInRange<std::uint16_t>(0, 80),
                                  input.ConsumeIntegral<std::uint8_t>(),
                                  input.ConsumeIntegral<std::uint8_t>()};
  if (!take_listed_page(query, reply, page)) return;
  Bounds rest = *bounds;
  if (page.more) query.reverse ? void(rest.to = page.boundary) : void(rest.from = page.boundary);
  ROCKET_CHECK(!page.more || rest.from != bounds->from || rest.to != bounds->to);
  for (const TableEntry& entry : page.entries) {
    ROCKET_CHECK(bounds->contains(entry.key) && !(page.more && rest.contains(entry.key)));
  }
}

/// Nothing if they are refused.
std::optional<Pairs> parse_lines(std::string_view text, std::size_t piece_bytes) {
  tool::EntryParser parser;
  Pairs pairs;
  std::string_view piece;
  for (bool ended = false; !ended;) {
    if (piece.empty()) {
      piece = text.substr(0, piece_bytes);
      text.remove_prefix(piece.size());
    }
    ended = piece.empty();
    const Result<bool> whole = ended ? parser.finish() : parser.parse(piece);
    if (!whole) return std::nullopt;
    if (*whole) pairs.emplace_back(parser.entry().key, parser.entry().value);
  }
  return pairs;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  check_page(input);
  const std::string key = input.ConsumeRandomLengthString(64);
  const std::string text = input.ConsumeRandomLengthString(kMaxTableKeyBytes);
  ROCKET_CHECK(parse_lines(text, 1) == parse_lines(text, SIZE_MAX));
  const Pairs written{{key, text}};
  ROCKET_CHECK(parse_lines(tool::escaped_key(key) + "\t" + tool::escaped(text), 7) == written);
  return 0;
}

// The promises of rocketnet/connection.h, on every transport.

#include "pair.h"
#include "rocketnet/events.h"

namespace rocket::test {
namespace {

using Contract = ConnectedTest;
ROCKET_TEST_ON_ALL(Contract);

/// Both sides of each size at which some transport changes its method.
constexpr std::array<std::size_t, 16> kSizes{0,    1,    7,    8,     9,     220,   221,   1024,
                                             1025, 2040, 2041, 16384, 16385, 65536, 65537, 300001};

TEST_P(Contract, MessagesOfEverySizeArriveWholeAndInOrderBothWays) {
  std::vector<std::string> sent;
  for (const std::size_t bytes : kSizes) sent.push_back(random_bytes(bytes, bytes));
  sent.push_back(random_bytes(kMaxSendBytes));
  for (const std::string& message : sent) {
    const Bytes bytes = bytes_of(message);
    post(client, Op::send(bytes));
    post(server, Op::send(bytes.first(bytes.size() / 3), bytes.subspan(bytes.size() / 3)));
  }
  await([&] { return client.messages.size() + server.messages.size() == 2 * sent.size(); });
  EXPECT_TRUE(server.messages == sent);
  EXPECT_TRUE(client.messages == sent);
}

TEST_P(Contract, WritesAndReadsOfEverySizeTouchExactlyTheirBytes) {
  const RemoteRegion remote = lend(kSizes.back() + 16);
  for (const std::size_t bytes : kSizes) {
    SCOPED_TRACE(bytes);
    std::memset(region.data(), '.', region.size());
    const std::string data = random_bytes(bytes, bytes);
    ASSERT_OK(perform(Op::write(bytes_of(data), remote.at(3))));
    EXPECT_TRUE(text_at(region, 0, bytes + 6) == "..." + data + "...");

    std::string copy(bytes + 2, '-');
    ASSERT_OK(perform(Op::read(writable(copy).subspan(1, bytes), remote.at(3))));
    EXPECT_TRUE(copy == "-" + data + "-");
  }
}

TEST_P(Contract, AtomicsReturnTheWordAsItWas) {
  const RemoteAddress word = lend(4096).at(4088);
  constexpr std::uint64_t kValue = 0x1122334455667788;
  std::uint64_t previous = 1;
  ASSERT_OK(perform(Op::compare_swap(word, 0, kValue, previous)));
  EXPECT_EQ(previous, 0U);
  ASSERT_OK(perform(Op::compare_swap(word, 0, 5, previous)));
  EXPECT_EQ(previous, kValue);
  ASSERT_OK(perform(Op::fetch_add(word, ~std::uint64_t{0}, previous)));
  EXPECT_EQ(previous, kValue);
  std::memcpy(&previous, region.data() + word.offset, sizeof previous);
  EXPECT_EQ(previous, kValue - 1);
}

}  // namespace
}  // namespace rocket::test

#include "format/meganode_id.h"

#include <openssl/evp.h>

#include <array>

#include "base/check.h"

namespace nessie::internal {

MeganodeId first_meganode_id(std::string_view table, std::uint64_t version) {
  const std::string text = std::string(text_of(encode(version))).append(table);
  std::array<std::byte, EVP_MAX_MD_SIZE> digest{};
  ROCKET_CHECK(EVP_Digest(text.data(), text.size(), reinterpret_cast<unsigned char*>(digest.data()),
                          nullptr, EVP_sha256(), nullptr) == 1);
  Bytes front = digest;
  return take<MeganodeId>(front).value_or(0);
}

}  // namespace nessie::internal

#include "support/results.h"

namespace rocket::test {

testing::AssertionResult contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no \"" << part << "\" in: " << text;
}

testing::AssertionResult failed_with(const std::optional<rocketnet::Error>& error,
                                     rocketnet::Errc code, std::string_view part) {
  if (!error) return testing::AssertionFailure() << "there was no error";
  if (error->code() == code) return contains(error->message(), part);
  return testing::AssertionFailure()
         << "the code is " << static_cast<int>(error->code()) << ", not " << static_cast<int>(code)
         << ": " << error->message();
}

}  // namespace rocket::test

// The `main` of every test program: runs the tests, or plays a role for one of them.

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <map>

#include "sim/simulation.h"
#include "support/certificates.h"
#include "support/process.h"

namespace rocket::test {
namespace {

constexpr std::string_view kRoleFlag = "--role";

auto& roles() {
  static std::map<std::string, int (*)(const Arguments&)> table;
  return table;
}

int play(const std::string& name, const Arguments& arguments) {
  (void)std::setvbuf(stdout, nullptr, _IONBF, 0);
  try {
    return roles().at(name)(arguments);
  } catch (const std::exception& thrown) {
    (void)std::fprintf(stderr, "role %s: %s\n", name.c_str(), thrown.what());
    return 3;
  }
}

/// A test that runs its own program again, in a namespace say, must not find itself sharded away.
class UnshardedChildren : public testing::Environment {
  void SetUp() override {
    ::unsetenv("GTEST_TOTAL_SHARDS");
    ::unsetenv("GTEST_SHARD_INDEX");
  }
};

}  // namespace

bool add_role(const char* name, int (*body)(const Arguments&)) {
  return roles().emplace(name, body).second;
}

Arguments role(const std::string& name, const Arguments& arguments) {
  Arguments words{built("tests/") + program_invocation_short_name, std::string(kRoleFlag), name};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

}  // namespace rocket::test

int main(int argc, char** argv) {
  if (argc > 2 && argv[1] == rocket::test::kRoleFlag) {
    return rocket::test::play(argv[2], {argv + 3, argv + argc});
  }
  (void)std::signal(SIGPIPE, SIG_IGN);
  ::unsetenv("ROCKET_SECRET_FILE");  // The developer's own would change what the tests see.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  (void)rocket::test::test_certificate();  // Before any role starts, so that all share it.
  rocket::sim::register_scheme();
  testing::InitGoogleTest(&argc, argv);
  testing::AddGlobalTestEnvironment(new rocket::test::UnshardedChildren);
  return RUN_ALL_TESTS();
}

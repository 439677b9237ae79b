// The README and docs/, against one another and against the commands.

#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <list>
#include <map>
#include <set>
#include <sstream>

#include "support/process.h"
#include "support/results.h"
#include "support/source.h"
#include "support/transports.h"

namespace rocket::test {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

Texts lines_of(const std::string& text) {
  Texts lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// What stands between each `open` and the next of the characters of `close`.
Texts between(const std::string& text, std::string_view open, const char* close) {
  Texts found;
  for (std::size_t at = 0; (at = text.find(open, at)) != std::string::npos;) {
    at += open.size();
    found.push_back(text.substr(at, text.find_first_of(close, at) - at));
  }
  return found;
}

/// As GitHub makes them.
std::string anchor_of(std::string_view heading) {
  std::string anchor;
  for (const unsigned char c : heading.substr(heading.find(' ') + 1)) {
    if (c == ' ') anchor += '-';
    if (std::isalnum(c) != 0 || c == '-' || c == '_') anchor += static_cast<char>(std::tolower(c));
  }
  return anchor;
}

struct Page {
  explicit Page(const std::string& path) {
    std::string* block = nullptr;
    for (const std::string& line : lines_of(read_file(path))) {
      if (line.starts_with("```")) {
        block = block != nullptr ? nullptr : &blocks[line.substr(3)].emplace_back();
      } else {
        (block != nullptr ? *block : prose) += line + "\n";
        if (block == nullptr && line.starts_with('#')) anchors.insert(anchor_of(line));
      }
    }
  }

  std::string prose;
  std::set<std::string> anchors;
  std::map<std::string, Texts> blocks;  ///< By language.
};

std::string without_layout(const std::string& code) {
  std::string bare;
  for (const std::string& line : lines_of(code)) bare += line.substr(0, line.find("// "));
  std::erase(bare, ' ');
  return bare;
}

/// The subcommands that a `--help` lists.
Texts subcommands_in(const std::string& help) {
  const std::size_t start = help.find("Subcommands:");
  if (start == std::string::npos) return {};
  Texts words = between(help.substr(start, help.find("\n\n", start) - start), "\n  ", " \n");
  std::erase(words, "");
  return words;
}

class Manual : public testing::Test {
 protected:
  Manual() {
    pages.emplace(readme, readme);
    for (const auto& entry : fs::directory_iterator(in_source("docs"))) {
      const fs::path& file = entry.path();
      if (file.extension() == ".md") pages.emplace(file, file);
    }
  }

  /// Runs the page's block of shell that uses shm://demo, on a name of its own. Of the lines that
  /// end in `&`, the first is a server and any second ends by itself. Returns the clients' output.
  std::string run_demo(const std::string& page) {
    const std::string demo = "shm://demo";
    const std::string address = fresh_address("shm");
    std::string output;
    std::list<Process> background;
    const Texts& blocks = pages.at(in_source(page)).blocks.at("sh");
    const auto block = std::ranges::find_if(
        blocks, [&](const std::string& text) { return text.find(demo) != std::string::npos; });
    for (std::string line : lines_of(block == blocks.end() ? "" : *block)) {
      line.replace(line.find(demo), demo.size(), address);
      if (const std::size_t at = line.find("build/bin/"); at != std::string::npos) {
        line.erase(at, std::string_view("build/bin/").size());
      }
      const std::string path = "PATH='" + built("bin") + "':$PATH; ";
      if (line.ends_with('&')) {
        line.pop_back();
        Process& process = background.emplace_back(Arguments{"sh", "-c", path + "exec " + line});
        if (background.size() == 1) process.await_line("listening on ");
      } else {
        const Outcome outcome = run({"sh", "-c", path + line});
        EXPECT_EQ(outcome.status, 0) << line << ": " << outcome.errors;
        output += outcome.output;
      }
    }
    if (background.size() > 1) {
      EXPECT_EQ(background.back().wait(), 0);
      output += background.back().output();
    }
    return output;
  }

  const std::string readme = in_source("README.md");
  std::map<std::string, Page> pages;
};

TEST_F(Manual, EveryLinkLeadsToAFileAndAHeadingThatExist) {
  for (const auto& [path, page] : pages) {
    for (const std::string& link : between(page.prose, "](", ")")) {
      if (link.find("://") != std::string::npos) continue;
      const std::size_t mark = link.find('#');
      const fs::path file =
          mark == 0 ? fs::path(path) : fs::path(path).parent_path() / link.substr(0, mark);
      const auto target = pages.find(file.lexically_normal());
      EXPECT_TRUE(mark == std::string::npos
                      ? fs::exists(file)
                      : target != pages.end() &&
                            target->second.anchors.contains(link.substr(mark + 1)))
          << path << " links to " << link;
    }
  }
}

TEST_F(Manual, TheReadmeListsEveryPage) {
  const std::string& prose = pages.at(readme).prose;
  for (const auto& [path, page] : pages) {
    const std::string link = "](docs/" + fs::path(path).filename().string() + ")";
    EXPECT_TRUE(path == readme || prose.find(link) != std::string::npos) << path;
  }
}

TEST_F(Manual, NamesEveryFlagOfEveryCommand) {
  std::set<std::string> named;
  for (const auto& [path, page] : pages) {
    for (const char* const before : {"--", "`"}) {
      for (const std::string& word : between(page.prose, before, "` =\n")) named.insert(word);
    }
  }
  for (const char* const name :
       {"rocketnet", "rbmq", "rocketstreams", "nessie", "libception", "reception"}) {
    std::string help = run({command(name), "--help"}).output;
    for (const std::string& word : subcommands_in(help)) {
      help += run({command(name), word, "--help"}).output;
    }
    const Texts flags = between(help, "\n  --", " \n");
    EXPECT_GT(flags.size(), 10U) << help;
    for (const std::string& flag : std::set(flags.begin(), flags.end())) {
      EXPECT_TRUE(named.contains(flag)) << "no page has " << name << "'s --" << flag;
    }
  }
}

TEST_F(Manual, EveryParagraphOfCppIsOneThatTheTestsRun) {
  const std::string tested = without_layout(read_file(in_source("tests/docs/snippets_test.cc")));
  std::size_t checked = 0;
  for (auto& [path, page] : pages) {
    for (const std::string& block : page.blocks["cpp"]) {
      for (std::size_t at = 0, end = 0; at < block.size(); at = end + 1, ++checked) {
        end = std::min(block.find("\n\n", at), block.size());
        const std::string paragraph = block.substr(at, end - at);
        EXPECT_NE(tested.find(without_layout(paragraph)), std::string::npos)
            << "snippets_test.cc lacks this, from " << path << ":\n"
            << paragraph;
      }
    }
  }
  EXPECT_GT(checked, 0U);
}

TEST_F(Manual, TheFirstCommandsWork) {
  EXPECT_EQ(run_demo("README.md"), "hello\n");
  EXPECT_EQ(run_demo("docs/nessie.md"), "hello");
  EXPECT_EQ(run_demo("docs/tables.md"), "2\n11:00\train\n10:00\tcloudy\n");
}

}  // namespace
}  // namespace rocket::test

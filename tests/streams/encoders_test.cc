// Real ffmpeg uploads tiny clips as fast as it can, with each option that changes what it sends.

#include <cstring>
#include <iterator>
#include <sstream>

#include "streams/command_fixture.h"
#include "support/credentials.h"
#include "support/source.h"

namespace rocket::test {
namespace {

constexpr int kClipSeconds = 6;
constexpr std::size_t kFramesInASecond = 5;

Arguments split_words(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

struct Form {
  std::string flags;  ///< In these, URL stands for the stream's, and NAME for its name.
  std::string target = "index.m3u8";
  std::string played = target;
  std::size_t seconds = kClipSeconds;  ///< How much of the clip's end the last playlist has.
};

class Encoders : public testing::Test {
 protected:
  Encoders() {
    Arguments words = encoder(clip, kClipSeconds, {});
    words.erase(std::ranges::find(words, "hls") - 1, words.end() - 1);
    words.insert(std::ranges::find(words, "-c:v"),
                 {"-f", "lavfi", "-i", fmt::format("sine=d={}", kClipSeconds)});
    EXPECT_EQ(run(words).status, 0);
  }

  /// One ffmpeg uploads each form to a stream of its own, and another reads them all from `edge`.
  void expect_same_frames(const std::string& upload_url, const Node& edge,
                          const std::vector<Form>& forms) {
    Arguments words = kFfmpeg + Arguments{"-i", clip, "-i", subtitles};
    Arguments playlists{clip};
    for (std::size_t i = 0; i < forms.size(); ++i) {
      const std::string name = fmt::format("form{}", i);
      const std::string url = fmt::format("{}/{}", upload_url, name);
      words =
          words + split_words(contains(forms[i].flags, "-map ") ? "-c copy" : "-map 0:v -c copy");
      if (!contains(forms[i].flags, "-f "))
        words = words + split_words("-f hls -hls_time 1 -hls_list_size 9");
      for (const std::string& word : split_words(forms[i].flags)) {
        words.push_back(replaced(replaced(replaced(word, "URL", url), "NAME", name), "|", " "));
      }
      words.push_back(url + "/" + forms[i].target);
      playlists.push_back(fmt::format("{}/{}/{}", edge.url, name, forms[i].played));
    }
    // With strftime_mkdir, ffmpeg makes a folder of the URL where it runs.
    const Outcome published = run(Arguments{"env", "-C", folder.path()} + words);
    ASSERT_EQ(published.status, 0) << published.errors;
    for (const std::string& url : Arguments(playlists.begin() + 1, playlists.end())) {
      ASSERT_TRUE(eventually([&] {
        return request(edge.url, "GET", url.substr(edge.url.size())).status == 200;
      })) << url;
    }
    await_ended(edge, forms.size());
    const auto frames = frames_of(playlists);
    ASSERT_EQ(frames[0].size(), kClipSeconds * kFramesInASecond);
    for (std::size_t i = 0; i < forms.size(); ++i) {
      const std::string playlist =
          request(edge.url, "GET", playlists[i + 1].substr(edge.url.size())).body;
      const auto count = static_cast<std::ptrdiff_t>(forms[i].seconds * kFramesInASecond);
      EXPECT_EQ(frames[i + 1], Arguments(frames[0].end() - count, frames[0].end()))
          << forms[i].flags << "\n"
          << playlist;
      EXPECT_FALSE(contains(playlist, upload_url.substr(upload_url.rfind(':')) + "/") ||
                   contains(playlist, password))
          << playlist;
    }
  }

  static void await_ended(const Node& edge, std::size_t count) {
    std::string listing;
    ASSERT_TRUE(eventually([&] {
      listing = replaced(request(edge.url, "GET", "/streams.json").body, R"("ended":true)", "\a");
      return static_cast<std::size_t>(std::ranges::count(listing, '\a')) == count;
    })) << listing;
  }

  static constexpr const char* kSecret = "open-sesame-open-sesame";
  const std::string password = password_of(make_credential(kSecret, "encoder", {"write:*"}));
  const TempDir folder;
  const std::string clip = folder.path("clip.mp4");
  const std::string subtitles =
      folder.write("text.srt", "1\n00:00:00,100 --> 00:00:00,900\nhello\n");
  const Arguments secret{"--secret-file", folder.write("secret", kSecret)};
  const std::string key_info =
      folder.write("key_info", "the.key\n" + folder.write("the.key", "0123456789abcdef") + "\n");
};

const std::string kEncrypted = "-hls_enc 1 -hls_enc_key 0123456789abcdef0123456789abcdef";
const std::string kDash = "-f dash -seg_duration 1 -hls_playlist 1 -method PUT ";

TEST_F(Encoders, EveryFormOfFfmpegsHlsMuxerPlaysWithTheSameFrames) {
  const Node ingest = ingest_at(fresh_address("shm"));
  const Node edge = edge_of(ingest);
  ASSERT_EQ(request(ingest.url, "PUT", "/form0/the.key", {}, "0123456789abcdef").status, 201);
  expect_same_frames(
      ingest.url, edge,
      {{"-hls_key_info_file " + key_info + " -hls_flags periodic_rekey -start_number 7"},
       {kEncrypted},
       {"-hls_segment_type fmp4 -hls_fmp4_init_resend 1 -hls_fmp4_init_filename my|init.mp4"},
       {"-http_persistent 1"},
       {"-http_persistent 1 -hls_segment_type fmp4 -method POST"},
       {"-hls_flags single_file"},
       {"-hls_flags single_file -hls_segment_type fmp4 -http_persistent 1"},
       {.flags = "-hls_flags single_file -hls_list_size 3", .seconds = 3},
       {"-hls_segment_size 15000"},
       {"-hls_flags iframes_only"},
       {"-hls_playlist_type vod -hls_start_number_source epoch_us"},
       {"-hls_playlist_type event -hls_allow_cache 0 -hls_start_number_source datetime"},
       {.flags = "-hls_flags delete_segments+temp_file -hls_list_size 3", .seconds = 3},
       {"-hls_flags "
        "append_list+discont_start+program_date_time+round_durations+independent_segments"},
       {"-hls_flags split_by_time", "my clip.m3u8", "my%20clip.m3u8"},
       {"-strftime 1 -strftime_mkdir 1 -hls_flags second_level_segment_index "
        "-hls_segment_filename URL/%Y/%H:%M/%%d.ts"},
       {"-hls_segment_filename URL/sub/%d.ts -hls_base_url /NAME/sub/"},
       {"-hls_base_url URL/"},
       {"-hls_base_url /somewhere/else/"},
       {"-hls_base_url " + edge.url + "/NAME/"},
       {"-map 0:v -map 0:a -map 1 -c:s webvtt -master_pl_name master.m3u8 -var_stream_map "
        "v:0,s:0,agroup:a,sgroup:s,name:picture|a:0,agroup:a,name:sound",
        "%v/index.m3u8", "master.m3u8"}});
  EXPECT_EQ(ingest.metric("uploads_refused_total"), 0) << ingest.process.errors();
}

TEST_F(Encoders, TheHlsPlaylistsOfFfmpegsOtherMuxersPlayWithTheSameFrames) {
  const Node ingest = ingest_at(fresh_address("shm"));
  const Node edge = edge_of(ingest);
  expect_same_frames(
      ingest.url, edge,
      {{kDash + "-map 0", "a.mpd", "master.m3u8"},
       {kDash + "-window_size 3 -extra_window_size 1", "a.mpd", "master.m3u8", 3},
       {kDash + "-streaming 1 -lhls 1 -strict experimental -http_persistent 1", "a.mpd",
        "master.m3u8"},
       {kDash + "-single_file 1", "a.mpd", "master.m3u8"},
       {"-f segment -segment_time 1 -segment_list URL/index.m3u8", "s%d.ts", "index.m3u8"}});
  EXPECT_EQ(ingest.metric("uploads_refused_total"), 0) << ingest.process.errors();
}

TEST_F(Encoders, APasswordInTheUploadsUrlReachesNoViewer) {
  const Node ingest = ingest_at(fresh_address("shm"), secret);
  const Node edge = edge_of(ingest, secret);
  expect_same_frames(replaced(ingest.url, "//", fmt::format("//any:{}@", password)), edge,
                     {{kEncrypted}, {"-hls_flags single_file"}, {"-hls_base_url URL/"}});
}

TEST_F(Encoders, FfmpegAppendsToThePlaylistOfItsEarlierRun) {
  const Node ingest = ingest_at(fresh_address("shm"));
  const Node edge = edge_of(ingest);
  for (const std::size_t segments : {2, 4}) {
    ASSERT_EQ(run(encoder(ingest.url + "/cam/index.m3u8", 2, {"-hls_flags", "append_list"})).status,
              0);
    ASSERT_TRUE(eventually([&] {
      const std::string playlist = edge.get("index.m3u8").body;
      return uris_in(playlist).size() == segments && contains(playlist, "ENDLIST");
    })) << edge.get("index.m3u8").body;
  }
}

TEST_F(Encoders, TheManualsLineForHttpsSendsNothingToANodeWithTheWrongCertificate) {
  const std::string manual = read_file(in_source("docs/rocketstreams.md"));
  const auto start = manual.rfind("ffmpeg ", manual.find("HOST:PORT/cam/"));
  const std::string line = manual.substr(start, manual.find("```", start) - start);
  const Node ingest = ingest_at(fresh_address("shm"), secret, "https");
  const Node edge = edge_of(ingest, secret);
  folder.write("password", password + "\n");
  const auto upload_trusting = [&](const std::string& authority) {
    folder.write("ca.pem", read_file(authority));
    const std::string typed = replaced(
        replaced(line, "HOST:PORT", ingest.url.substr(std::strlen("https://"))), "-re ", "");
    return run({"sh", "-c", "cd \"$0\" && " + typed, folder.path()});
  };
  const TempDir elsewhere;
  EXPECT_NE(upload_trusting(make_certificate(elsewhere, "IP:127.0.0.1").authority).status, 0);
  ASSERT_EQ(ingest.metric("uploads_total") + ingest.metric("uploads_refused_total"), 0);

  const Outcome trusted = upload_trusting(test_certificate().authority);
  ASSERT_EQ(trusted.status, 0) << trusted.errors;
  await_ended(edge, 1);
  EXPECT_EQ(frames_of({edge.url + "/cam/master.m3u8"}).at(0).size(),
            kClipSeconds * kFramesInASecond);
}

}  // namespace
}  // namespace rocket::test

// libFuzzer's entry point. From the repository's root, as one line each:
//
//   clang++ -std=c++20 -O1 -g -I. -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
//       tests/tiering/formats/fuzz.cc tiering/formats/*.cc -o /tmp/formats_fuzz
//   /tmp/formats_fuzz -max_total_time=60 -malloc_limit_mb=32 -timeout=2 CORPUS_FOLDER
//
// Any small checkpoints make a corpus: each input is checked under every promise.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tests/tiering/formats/memory_source.h"
#include "tiering/formats/formats.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using tierfs::Format;
  const tierfs::samples::MemorySource source({reinterpret_cast<const char*>(data), size});
  for (int promised = 0; promised <= static_cast<int>(Format::kGguf); ++promised) {
    const tierfs::Finding finding = tierfs::CheckFormat(source, static_cast<Format>(promised));
    const bool has_reason = *finding.reason != '\0';
    if (source.read_past_end || has_reason != (finding.verdict == tierfs::Verdict::kFragment)) {
      std::abort();
    }
  }
  return 0;
}

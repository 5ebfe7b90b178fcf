// The words that `tierfs` makes of the daemon's replies about tiers.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tools/cli/explain_text.h"
#include "tools/cli/prometheus.h"
#include "tools/cli/status_text.h"

namespace tierfs {
namespace {

testing::AssertionResult Has(const std::string& text, std::string_view part) {
  return testing::AssertionResult(text.find(part) != std::string::npos) << text;
}

Json Patched(const char* base, const char* changes) {
  Json reply = Json::parse(base);
  reply.update(Json::parse(changes), true);
  return reply;
}

std::string Explained(const char* changes) {
  return ExplainText(Patched(R"({"path": "a.pt", "type": "file", "in_ram": true, "on_disk": "main",
      "cold_path": null, "cold_present": null, "pending": true, "being_written": false,
      "held_back": null, "tier": "auto", "flush_seconds": 1800, "fsync": "ram", "keep": 1,
      "rules": [], "next_flush_seconds": 125.5, "demote_seconds": null})",
                             changes));
}

Json StatusWithTiers(const char* changes) {
  return Patched(R"({"mountpoint": "/w", "written_bytes": 0, "flushed_bytes": 0, "saves": 0,
      "spilled_bytes": 0, "flushes": 0, "dirty_bytes": 0, "dirty_files": 0, "flushing": false,
      "flush_seconds": 60, "idle_seconds": null, "fsync": "ram", "keep": 1, "budget_bytes": null,
      "demote_seconds": 86400, "rules": 2,
      "cold": {"path": "/c", "present": true, "written_bytes": 1024},
      "mirror": {"path": "/m", "present": true, "written_bytes": 0, "behind_seconds": null,
                 "ahead": false}})",
                 changes);
}

TEST(Explain, SaysWhereAFileIsItsRuleAndItsNextFlush) {
  EXPECT_EQ(Explained(R"({"rules": [{"match": "*.pt", "line": 4}]})"),
            "a.pt\n"
            "  Where                in RAM; the last flushed version is on the main disk\n"
            "  Rule                 line 4: *.pt\n"
            "  Tier                 auto: absorbed in RAM, and flushed to the main disk\n"
            "  Policy               flush=30m, fsync=ram, keep=1\n"
            "  Next flush           in 2m 5s\n");
  EXPECT_TRUE(Has(Explained(R"({"next_flush_seconds": null})"), "flush-now"));
  EXPECT_TRUE(Has(Explained(R"({"next_flush_seconds": null, "tier": "ram"})"), "  never\n"));
  EXPECT_TRUE(Has(Explained(R"({"type": "absent", "on_disk": null})"), "does not exist"));
  EXPECT_TRUE(Has(Explained(R"({"on_disk": "cold", "cold_present": false})"), "ABSENT"));
  EXPECT_TRUE(Has(Explained(R"({"demote_seconds": 3600})"), "in 1h, if it stays unused"));
}

TEST(StatusText, ShowsTheStateOfTheColdTierAndTheMirror) {
  const auto rows = [](const char* changes) {
    return FormatRows(FigureRows(StatusWithTiers(changes)));
  };
  EXPECT_TRUE(Has(rows("{}"), "takes files unused for 1d; 1.0 KiB written to /c"));
  EXPECT_TRUE(Has(rows("{}"), "up to date"));
  EXPECT_TRUE(
      Has(rows(R"({"mirror": {"present": false, "behind_seconds": 60}})"), "ABSENT, 1m behind"));
  EXPECT_TRUE(Has(rows(R"({"mirror": {"ahead": true}})"), "AHEAD"));
  EXPECT_FALSE(Has(rows(R"({"mirror": null})"), "Mirror"));
  EXPECT_TRUE(Has(PolicyLine(StatusWithTiers("{}")), "budget=off, demote=1d, 2 rules"));
}

TEST(Prometheus, HasTheMetricsOfOnlyTheTiersThatThereAre) {
  const std::string text = PrometheusText(StatusWithTiers(R"({"cold": null})"));
  EXPECT_TRUE(Has(text, "tierfs_mirror_present{mountpoint=\"/w\"} 1\n"));
  EXPECT_TRUE(Has(text, "tierfs_mirror_behind_seconds{mountpoint=\"/w\"} 0\n"));
  EXPECT_FALSE(Has(text, "cold"));
}

}  // namespace
}  // namespace tierfs

// Databases that are known by their names are written through.
#include "tests/tiering/engine/tier_fixture.h"

namespace tierfs {
namespace {

class Databases : public TierTest {
 protected:
  // As LevelDB does it. Gives the open manifest.
  Handle* CreateLevelDb() {
    Must(mount_->MakeFolder("db"));
    Begin("db/LOG", "creating\n");
    Handle* manifest = Begin("db/MANIFEST-000001", "1");
    Fsync(manifest);
    Save("db/000001.dbtmp", "MANIFEST-000001\n");
    Must(mount_->Rename("db/000001.dbtmp", "db/CURRENT"));
    return manifest;
  }
  void SaveForGood(const std::string& path, std::string_view bytes) {
    Handle* file = Begin(path, bytes);
    Fsync(file);
    Close(file);
    Must(mount_->SyncFolder(std::string(FolderOf(path))));
  }
};

TEST_F(Databases, AManifestNamesOnlyTablesThatAreOnDisk) {
  Save("model", Checkpoint(1));
  Handle* manifest = CreateLevelDb();
  SaveForGood("db/000002.ldb", "table");
  Must(mount_->Write(manifest, 1, "2"));
  Fsync(manifest);
  EXPECT_TRUE(IsDurable("db/CURRENT", "MANIFEST-000001\n"));
  EXPECT_TRUE(IsDurable("db/MANIFEST-000001", "12"));
  EXPECT_TRUE(IsDurable("db/000002.ldb", "table"));
  Must(mount_->Unlink("db/000002.ldb"));
  EXPECT_EQ(OnDisk("db/000002.ldb"), kAbsent);
  EXPECT_EQ(OnDisk("model"), kAbsent);
  EXPECT_EQ(Must(engine().Explain("db/CURRENT")).treatment.tier, Tier::kDisk);
}

TEST_F(Databases, OneFromBeforeTheMountIsKnownByItsNextManifest) {
  WriteBare("CURRENT", "MANIFEST-000001\n");
  WriteBare("MANIFEST-000001", "1");
  SaveForGood("MANIFEST-000002", "2");
  EXPECT_TRUE(IsDurable("MANIFEST-000002", "2"));
  Must(mount_->MakeFolder("below"));
  Save("below/model", Checkpoint(1));
  EXPECT_FALSE(disk_->GetStat("below"));
}

TEST_F(Databases, EitherNameAloneMakesNone) {
  for (const std::string name : {"CURRENT", "MANIFEST-000001"}) {
    Must(mount_->MakeFolder("with " + name));
    Save(JoinPath("with " + name, name), "x");
    Save("with " + name + "/model", Checkpoint(1));
  }
  EXPECT_EQ(SnapshotOf(*disk_), Snapshot{});
}

TEST_F(Databases, GitsFolderIsWrittenThroughAndItsWorkTreeIsNot) {
  for (const char* folder : {"repo", "repo/.git", "repo/.git/refs"})
    Must(mount_->MakeFolder(folder));
  SaveForGood("repo/.git/refs/main.lock", "id");
  Must(mount_->Rename("repo/.git/refs/main.lock", "repo/.git/refs/main"));
  Save("repo/model", Checkpoint(1));
  EXPECT_EQ(OnDiskAt("repo/"), Strings{"id"});
  EXPECT_EQ(OnDisk("repo/.git/refs/main"), "id");
}

TEST_F(Databases, ARuleKeepsThemAsScratch) {
  SetRules({MakeRule("db/", {.tier = Tier::kRam})});
  CreateLevelDb();
  Must(mount_->MakeFolder("db/.git"));
  FlushNow();
  EXPECT_EQ(SnapshotOf(*disk_), Snapshot{});
}

}  // namespace
}  // namespace tierfs

#include <gmock/gmock.h>

#include "cli/devices.h"
#include "tests/fabric/fabric.h"

namespace casement::cli {
namespace {

TEST(DevicesTest, ShowsPortsAddressesLimitsAndStrategies) {
  fabric::Fabric fabric;
  fabric.add_device("mlx4_0", fabric::mlx4(), {"127.0.0.1"});
  fabric.add_device("iw0", fabric::iwarp(), {});
  testing::internal::CaptureStdout();
  EXPECT_TRUE(describe_devices());
  const std::string text = testing::internal::GetCapturedStdout();
  EXPECT_THAT(text, testing::ContainsRegex("mlx4_0\n.*port 1 .*address +127.0.0.1\n.* 912 bytes "
                                           "inline\n +strategies +mw .auto. mw1 frmr global\n"));
  EXPECT_THAT(text, testing::ContainsRegex("iw0\n.*iWARP.*address +none.*frmr .auto. global\n"));
}

TEST(DevicesTest, WithoutOneSaysHowToGetOne) {
  const Result<> described = describe_devices();
  ASSERT_FALSE(described);
  EXPECT_THAT(described.error().message(), testing::HasSubstr("rdma link add"));
}

}  // namespace
}  // namespace casement::cli

// The plug-in execution provider. It takes all of the ops that ONNX Runtime knows, or refuses the model.
#include <algorithm>
#include <ranges>

#include "session.hpp"

namespace treadle::ort {
namespace {

constexpr const char* kName = "treadle";

/// Exceptions must not cross ONNX Runtime's C interface.
template <class Body>
OrtStatus* guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const UnsupportedError& error) {
    return Ort::GetApi().CreateStatus(ORT_NOT_IMPLEMENTED, error.what());
  } catch (const DeviceError& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  }
}

struct Kernel : OrtNodeComputeInfo {
  Kernel(Ort::ConstGraph graph, Ort::ConstNode fused, const Options& options)
      : OrtNodeComputeInfo{ORT_API_VERSION}, session(graph, fused, options) {
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void**) -> OrtStatus* { return nullptr; };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return guarded([&] { static_cast<Kernel*>(self)->session.run(Ort::KernelContext(context)); });
    };
  }

  Session session;
};

void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  // A nested graph comes with the node that holds it.
  if (graph.GetParentNode() != nullptr) return;
  // What is left is a function, which ONNX Runtime then inlines, or a custom op that the program has brought.
  const auto is_taken = [](const Ort::ConstNode& node) {
    const std::string domain = node.GetDomain();
    return domain.empty() || domain == "ai.onnx.ml" || domain.starts_with("ai.onnx.preview") ||
           domain == "com.microsoft";
  };
  const OrtNodeFusionOptions fusion{ORT_API_VERSION, true};
  const std::vector<Ort::ConstNode> all = graph.GetNodes();
  for (const auto run :
       all | std::views::chunk_by([&](const auto& a, const auto& b) { return is_taken(a) == is_taken(b); })) {
    const std::vector<const OrtNode*> nodes(std::from_range, run);
    if (is_taken(run.front()))
      Ort::ThrowOnError(
          Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &fusion));
  }
}

struct Provider : OrtEp {
  explicit Provider(Ort::ConstSessionOptions settings)
      : OrtEp{ORT_API_VERSION},
        options{.driver = settings.GetConfigEntryOrDefault("ep.treadle.driver", ""),
                .tune = settings.GetConfigEntryOrDefault("ep.treadle.tune", "0") == "1"} {
    GetName = [](const OrtEp*) noexcept { return kName; };
    GetCapability = [](OrtEp*, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
      return guarded([&] { claim(Ort::ConstGraph(graph), support); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
                 OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
      return guarded([&] {
        for (std::size_t i = 0; i < count; ++i)
          kernels[i] = std::make_unique<Kernel>(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused[i]),
                                                static_cast<Provider*>(self)->options)
                           .release();
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
      for (OrtNodeComputeInfo* kernel : std::span(kernels, count)) delete static_cast<Kernel*>(kernel);
    };
  }

  Options options;
};

struct Factory : OrtEpFactory {
  Factory() : OrtEpFactory{ORT_API_VERSION} {
    GetName = GetVendor = [](const OrtEpFactory*) noexcept { return kName; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return TREADLE_VERSION; };
    // Treadle picks its own device, so it lists itself once: with a GPU if ONNX Runtime has found one.
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, std::size_t count,
                             OrtEpDevice** listed, std::size_t room,
                             std::size_t* used) noexcept -> OrtStatus* {
      *used = count > 0 && room > 0 ? 1 : 0;
      if (*used == 0) return nullptr;
      return guarded([&] {
        const auto* gpu = std::find_if(found, found + count, [](const OrtHardwareDevice* device) {
          return Ort::GetApi().HardwareDevice_Type(device) == OrtHardwareDeviceType_GPU;
        });
        Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(self, gpu == found + count ? *found : *gpu, nullptr,
                                                         nullptr, listed));
      });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, std::size_t,
                  const OrtSessionOptions* settings, const OrtLogger*, OrtEp** provider) noexcept {
      return guarded(
          [&] { *provider = std::make_unique<Provider>(Ort::ConstSessionOptions(settings)).release(); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    // Inputs and outputs are on the host, so it has no memory or streams to offer.
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }
};

}  // namespace
}  // namespace treadle::ort

// ONNX Runtime looks these up by name.
extern "C" TREADLE_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                                    const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                                    std::size_t room, std::size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr || room == 0)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Treadle needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  *count = 1;
  return treadle::ort::guarded([&] { *factories = new treadle::ort::Factory; });
}

extern "C" TREADLE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<treadle::ort::Factory*>(factory);
  return nullptr;
}

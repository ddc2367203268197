// Each batch starts a prefetcher that is never told to stop. Under a limit, the decoders are the ones to
// fail.
#include <cstdio>
#include <future>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

class Prefetcher {
public:
    void start() {
        std::thread([finished = finished_] { finished.wait(); }).detach();
    }

private:
    std::promise<void> finish_;
    std::shared_future<void> finished_ = finish_.get_future();
};

static void decode_images() {
    std::vector<std::jthread> decoders(4);
    for (std::jthread& decoder : decoders) decoder = std::jthread([] { std::this_thread::sleep_for(2ms); });
}

int main() {
    Prefetcher prefetcher;
    for (int epoch = 1; epoch <= 5; ++epoch) {
        std::fprintf(stderr, "epoch %d\n", epoch);
        for (int batch = 0; batch < 40; ++batch) {
            prefetcher.start();
            decode_images();
        }
    }
}

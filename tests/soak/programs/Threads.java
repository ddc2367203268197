import java.util.concurrent.*;

// The JVM handles SIGSEGV itself, for null checks and stack overflows.
public class Threads {
    static int recurse(int depth) { return recurse(depth + 1) + 1; }

    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(8);
        ConcurrentHashMap<Integer, Integer> sums = new ConcurrentHashMap<>();
        for (int i = 0; i < 50_000; i++) {
            int number = i;
            pool.execute(() -> {
                try {
                    sums.merge(number % 7, (number % 1000 == 0 ? null : new int[number % 500]).length, Integer::sum);
                } catch (NullPointerException expected) {
                    sums.merge(7, 1, Integer::sum);
                }
            });
        }
        pool.shutdown();
        pool.awaitTermination(10, TimeUnit.MINUTES);
        try {
            recurse(0);
        } catch (StackOverflowError expected) {
            System.out.println(sums + " " + new ProcessBuilder("true").start().waitFor());
        }
    }
}

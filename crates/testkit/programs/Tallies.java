// A small method that is inlined, under another.
public class Tallies {
    static int step(int total, int number) {
        return total * 31 + number % (total | 7);
    }

    static int tally(int count) {
        int total = 0;
        for (int number = 0; number < count; number++) total = step(total, number);
        return total;
    }

    public static void main(String[] arguments) {
        int count = Integer.parseInt(arguments[0]);
        System.out.println(tally(count) + tally(count + 1));
    }
}

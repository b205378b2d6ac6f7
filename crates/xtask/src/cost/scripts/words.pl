# Counts words, and the pairs of their first letters.
my (%words, %pairs);
while (<>) {
    my $before = '';
    for my $word (/([a-z]+)/g) {
        $words{$word}++;
        $pairs{substr($before, 0, 2) . ' ' . substr($word, 0, 2)}++;
        $before = $word;
    }
}
my @top = sort { $words{$b} <=> $words{$a} or $a cmp $b } keys %words;
print "@top[0 .. 9] ", scalar(keys %pairs), "\n";

# Adds up the first column by the second, and counts the words of each length.
{
    sums[$2] += $1
    for (column = 2; column <= NF; column++) lengths[length($column)]++
    changed += gsub(/[aeiou]+/, "_")
}
END { for (size = 1; size < 12; size++) print size, lengths[size], changed }

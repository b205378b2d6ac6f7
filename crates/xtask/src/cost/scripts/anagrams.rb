# Groups words by their letters.
groups = Hash.new { |all, letters| all[letters] = Hash.new(0) }
File.foreach(ARGV[0]) do |line|
  line.split.each { |word| groups[word.chars.sort.join][word] += 1 }
end
puts groups.max_by(3) { |letters, words| [words.size, letters] }.map(&:first)

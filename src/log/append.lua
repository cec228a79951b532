-- ARGV goes on with 1 to raise the floor, or 0; then the records' bodies.
for i = 5, #ARGV do
  append(ARGV[i], ARGV[4] == '1')
end
keep_bounded()
keep_alive()
return { head, floor }

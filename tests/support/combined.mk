# Builds the component and the unit tests with each folder as one translation unit, which takes a
# fraction of the time. Run it in a configured build folder; the results go to combined/.
include Makefile

core_sources = $(filter %.cpp,$(libgodwit_la_SOURCES))
adapter_sources = $(filter %.cpp,$(mca_pml_godwit_la_SOURCES) $(libgodwit_mca_la_SOURCES))
test_sources = $(filter-out $(TESTS_LEFT_OUT),$(filter %.cpp,$(godwit_unit_tests_SOURCES)))
units_of = $(patsubst %,combined/%unit.o,$(sort $(dir $(1))))
sources_in = $(strip $(foreach file,$(core_sources) $(adapter_sources) $(test_sources),\
    $(if $(filter $(1)/,$(dir $(file))),$(file))))

# The main build is the one that looks for warnings.
compile_unit = $(CXXCOMPILE) $(mca_pml_godwit_la_CPPFLAGS) $(GTEST_CFLAGS) -w -c
link_units = $(CXX) $(AM_CXXFLAGS) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ $(libgodwit_la_LIBADD)

combined/godwit-unit-tests: $(call units_of,$(test_sources) $(core_sources))
	$(link_units) $(GTEST_LIBS)

combined/mca_pml_godwit.so: $(call units_of,$(adapter_sources) $(core_sources)) | combined/mca_coll_godwit.so
	$(link_units) $(MPI_LIBS) -shared

.PRECIOUS: combined/%/unit.list
combined/%/unit.list: Makefile
	$(MKDIR_P) $(@D)
	printf '#include "%s"\n' $(call sources_in,$*) >$@.new
	cmp -s $@.new $@ || mv $@.new $@

# Two files that define the same local name do not compile together.
combined/%/unit.o: combined/%/unit.list
	echo "  CXX      $*/"
	$(compile_unit) -MMD -MP -x c++ $< -o $@ 2>$(@D)/errors || { \
	    echo "  $*/ is compiled file by file; see $(abspath $(@D))/errors"; \
	    $(foreach file,$(call sources_in,$*),$(compile_unit) $(srcdir)/$(file) -o $(@D)/$(notdir $(file)).o &&) \
	    $(CXX) -r -o $@ $(patsubst %,$(@D)/%.o,$(notdir $(call sources_in,$*))); }

-include $(patsubst %.o,%.d,$(call units_of,$(core_sources) $(adapter_sources) $(test_sources)))

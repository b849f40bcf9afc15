/* Another extension's planner hooks, which say when they are called. */
#include "postgres.h"

#include "fmgr.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"

PG_MODULE_MAGIC;

static get_relation_info_hook_type next_info;
static set_rel_pathlist_hook_type next_paths;
static create_upper_paths_hook_type next_upper;

static void
on_info(PlannerInfo *root, Oid oid, bool inherits, RelOptInfo *rel)
{
	if (next_info)
		next_info(root, oid, inherits, rel);
	if (inherits)
		elog(NOTICE, "info");
}

static void
on_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
	if (next_paths)
		next_paths(root, rel, index, entry);
	if (entry->inh)
		elog(NOTICE, "paths");
	if (strcmp(entry->eref->aliasname, "forbidden") == 0)
		ereport(ERROR, errcode(MAKE_SQLSTATE('U', '0', '0', '0', '1')), errmsg("not this table"));
}

static void
on_upper(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output, void *extra)
{
	if (next_upper)
		next_upper(root, stage, input, output, extra);
	if (stage == UPPERREL_FINAL)
		elog(NOTICE, "final");
}

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	next_info = get_relation_info_hook;
	get_relation_info_hook = on_info;
	next_paths = set_rel_pathlist_hook;
	set_rel_pathlist_hook = on_paths;
	next_upper = create_upper_paths_hook;
	create_upper_paths_hook = on_upper;
}

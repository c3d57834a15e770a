## Stands in for the file of an option that is off: each of its defs writes nothing.
<%def name="functions()"/>
<%def name="parameters()"/>
<%def name="arguments()"/>
<%def name="begin_task()"/>
<%def name="begin_panel()"/>
<%def name="prefetch()"/>
<%def name="skip_if_unneeded()"/>
